"""A Triton kernel for products with a short side, as all of an FNO's are. Importing this needs Triton.

cuBLAS pads such a side to its own wide tiles, needs another pass to add an offset, and sums a weight's
gradient over a whole grid in one block. This takes one pass through memory, and splits long sums.
"""

import logging
import time
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sci_reroute.fast.products import differentiate, reshaped, save_factors

VALUES_PER_TILE = 2048
SHORTEST_SPLIT, BLOCKS_TO_FILL_A_GPU = 256, 1024
LONGEST_LAUNCH_SECONDS = 0.05  # One that takes longer has waited for the compiler.

log = logging.getLogger("sci_reroute")


class NarrowProduct(torch.autograd.Function):
    """a @ b + offset, for batches of float32 matrices."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, offset: Tensor | None) -> Tensor:
        save_factors(ctx, (a, b))
        ctx.offset_shape = None if offset is None else offset.shape
        return _multiply(a, b, offset)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_offset = gradient.sum_to_size(ctx.offset_shape) if ctx.needs_input_grad[2] else None
        return *differentiate(ctx, gradient, lambda a, b: NarrowProduct.apply(a, b, None)), of_offset


def _multiply(a: Tensor, b: Tensor, offset: Tensor | None) -> Tensor:
    (batch, rows, inner), columns = a.shape, b.shape[2]
    short = _tile(min(rows, columns), 32)
    long = _tile(max(rows, columns), VALUES_PER_TILE // short)
    height, width = (short, long) if rows <= columns else (long, short)
    depth = _tile(inner, 64 if 2 * height * width <= VALUES_PER_TILE else 32)
    tiles = batch * triton.cdiv(rows, height) * triton.cdiv(columns, width)
    splits = max(1, min(inner // SHORTEST_SPLIT, BLOCKS_TO_FILL_A_GPU // tiles)) if offset is None else 1
    span = triton.cdiv(inner, splits * depth) * depth
    parts = a.new_empty(triton.cdiv(inner, span), batch, rows, columns)
    added = parts[0] if offset is None else offset.expand(batch, rows, columns)
    began = time.perf_counter()
    with torch.cuda.device(a.device):
        _kernel[tiles, len(parts)](
            *(a, b, added, parts, rows, columns, inner, span),
            *(*a.stride(), *b.stride(), *added.stride(), parts.stride(0)),
            *(height, width, depth, offset is not None),
            num_stages=1 if inner <= depth else 2,
        )
    if (seconds := time.perf_counter() - began) > LONGEST_LAUNCH_SECONDS:
        log.debug("Compiling a product took %.1f s", seconds, extra={"waited": seconds})
    return reshaped(parts, parts.shape[1:]) if len(parts) == 1 else parts.sum(0)


def _tile(size: int, most: int) -> int:
    return max(16, min(most, triton.next_power_of_2(size)))


# fmt: off
@triton.jit
def _kernel(  # type: ignore[no-untyped-def]
    a, b, offset, parts, rows, columns, inner, span,
    a_batch, a_row, a_inner, b_batch, b_inner, b_column, offset_batch, offset_row, offset_column, part_size,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr, HAS_OFFSET: tl.constexpr,
):
    # fmt: on
    """One tile of one matrix, summed over one `span` of the inner axis."""
    tile, part = tl.program_id(0), tl.program_id(1)
    across, down = tl.cdiv(columns, WIDTH), tl.cdiv(rows, HEIGHT)
    matrix = (tile // (across * down)).to(tl.int64)
    row = (tile // across % down * HEIGHT + tl.arange(0, HEIGHT))[:, None]
    column = (tile % across * WIDTH + tl.arange(0, WIDTH))[None, :]
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for first in range(part * span, tl.minimum((part + 1) * span, inner), DEPTH):
        k = first + tl.arange(0, DEPTH)
        left = a + matrix * a_batch + row * a_row + k[None, :] * a_inner
        right = b + matrix * b_batch + k[:, None] * b_inner + column * b_column
        total = tl.dot(
            tl.load(left, (row < rows) & (k[None, :] < inner), 0.0),
            tl.load(right, (k[:, None] < inner) & (column < columns), 0.0),
            total,
            input_precision="tf32x3",  # Three products on tensor cores are as exact as one in float32.
        )
    inside = (row < rows) & (column < columns)
    if HAS_OFFSET:
        total += tl.load(offset + matrix * offset_batch + row * offset_row + column * offset_column, inside, 0.0)
    tl.store(parts + part * part_size + (matrix * rows + row) * columns + column, total, inside)
