"""A perceptron at every grid point, as one pass through memory.

The backward pass repeats the forward one, which is quicker than fetching hidden values, and keeps none.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from numpy import ndarray
from torch import Tensor

from sci_reroute.fast.cpu import strips
from sci_reroute.fast.cpu.threads import on_each_thread, own_share, thread
from sci_reroute.fast.pointwise import channel_map

POINTS = 256  # In a strip, which has a row for each input and for each output of every layer.


class Perceptron(torch.autograd.Function):
    """h <- GELU(W h + b) for each layer, from h = x. Fields are (sample, channel, *space).

    `layers` has a row of (inputs, outputs, GELUs) for each. A layer has one GELU or none, and the last may
    have two. Before those, the first layer adds `addend` and the last adds gate * x. `weights` is each
    [W, b] in turn, flattened, and then the gate. There may be no addend, and no gate.
    """

    @staticmethod
    def forward(ctx: Any, layers: ndarray, weights: Tensor, x: Tensor, addend: Tensor | None) -> Tensor:
        _check_sizes(layers, weights, x, addend)
        ctx.layers = layers
        ctx.save_for_backward(weights, x, addend)
        y, threads = x.new_empty(len(x), layers[-1, 1], *x.shape[2:]), torch.get_num_threads()
        scratch = strips.allocate(threads, _rows(layers), points=POINTS)
        _forward(threads, (layers, weights.numpy(force=True), *_fields(x, addend, y), scratch))
        return y

    @staticmethod
    def backward(ctx: Any, of_y: Tensor) -> tuple[Tensor | None, ...]:
        layers, (weights, x, addend) = ctx.layers, ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient will be differentiated too.
            given = [each for each in (weights, x, addend) if each is not None]
            found = torch.func.vjp(lambda *each: Perceptron.in_torch(layers, *each), *given)[1](of_y)
            return (None, *found, None)[:4]
        threads = torch.get_num_threads()
        of_weights = x.new_zeros(threads, len(weights))  # Each thread has its own sums.
        of_x, of_addend = x.new_empty(x.shape), None if addend is None else x.new_empty(addend.shape)
        fields = _fields(x, addend, of_y, of_x, of_addend)
        scratch = strips.allocate(threads, 3, _rows(layers), points=POINTS)
        _backward(threads, (layers, weights.numpy(force=True), *fields, of_weights.numpy(), scratch))
        return None, of_weights.sum(0), of_x, of_addend

    @staticmethod
    def in_torch(layers: ndarray, weights: Tensor, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """The same function, one operation at a time."""
        h = x
        for index, (inputs, outputs, gelus) in enumerate(layers.tolist()):
            flat, weights = weights.tensor_split([outputs * (inputs + 1)])
            h = channel_map(h, flat.view(outputs, -1)[:, :-1], flat[inputs :: inputs + 1])
            if index == 0 and addend is not None:
                h = h + addend
            if index == len(layers) - 1 and len(weights):
                h = h + weights.view(-1, *[1] * (x.ndim - 2)) * x
            for _ in range(gelus):
                h = F.gelu(h)
        return h


def _check_sizes(layers: ndarray, weights: Tensor, x: Tensor, addend: Tensor | None) -> None:
    """The kernels check no index."""
    inputs, outputs, _ = layers.T.tolist()
    gate = len(weights) - sum((each + 1) * made for each, made in zip(inputs, outputs, strict=True))
    if not (
        inputs == [x.shape[1], *outputs[:-1]]
        and (gate == 0 or gate == inputs[0] == outputs[-1])
        and (addend is None or addend.shape == (len(x), outputs[0], *x.shape[2:]))
    ):
        raise ValueError(
            f"Layers from {inputs} to {outputs} channels do not suit their fields or their gate."
        )


def _rows(layers: ndarray) -> int:
    return int(layers[0, 0]) + sum(layers[:, 1].tolist())


def _fields(x: Tensor, *others: Tensor | None) -> list[ndarray]:
    """As (sample, channel, point). One that is absent has no channels."""
    absent = np.empty((len(x), 0), np.float32)
    arrays = (absent if each is None else each.contiguous().numpy(force=True) for each in (x, *others))
    return [each.reshape(*each.shape[:2], x.shape[2:].numel()) for each in arrays]


@njit(nogil=True, cache=True)
def _forward(threads: int, arguments: Any) -> None:
    _forward_share(threads, arguments)


@njit(nogil=True, cache=True)
def _backward(threads: int, arguments: Any) -> None:
    _backward_share(threads, arguments)


@on_each_thread
@strips.operation
def _forward_share(
    layers: ndarray,
    weights: ndarray,
    x: ndarray,
    addend: ndarray,
    y: ndarray,
    scratch: ndarray,
) -> None:
    values, each = scratch[thread()], (x.shape[2] - 1) // POINTS + 1
    result = values[len(values) - y.shape[1] :]
    for strip in own_share(len(x) * each):
        sample, start = strip // each, strip % each * POINTS
        count = min(POINTS, x.shape[2] - start)
        _evaluate(values, values, layers, weights, x[sample], addend[sample], start, count, len(layers))
        for _ in range(layers[-1, 2]):
            strips.activate(result, result, count)
        strips.write(y[sample], start, result, count)


@on_each_thread
@strips.operation
def _backward_share(
    layers: ndarray,
    weights: ndarray,
    x: ndarray,
    addend: ndarray,
    of_y: ndarray,
    of_x: ndarray,
    of_addend: ndarray,
    of_weights: ndarray,
    scratch: ndarray,
) -> None:
    values, sums, gradients = scratch[thread(), 0], scratch[thread(), 1], scratch[thread(), 2]
    total, each = of_weights[thread()], (x.shape[2] - 1) // POINTS + 1
    needed = len(layers) if layers[-1, 2] else len(layers) - 1  # A last sum matters only to its GELU.
    for strip in own_share(len(x) * each):
        sample, start = strip // each, strip % each * POINTS
        count = min(POINTS, x.shape[2] - start)
        end = gate = _evaluate(values, sums, layers, weights, x[sample], addend[sample], start, count, needed)
        row = last = len(values) - of_y.shape[1]
        strips.read(gradients[last:], of_y[sample], start, count)
        if layers[-1, 2] == 2:
            strips.activate(values[last:], sums[last:], count)
            strips.scale_by_slope(gradients[last:], values[last:], count)
        for layer in range(len(layers) - 1, -1, -1):
            inputs, outputs = layers[layer, 0], layers[layer, 1]
            of_sum = gradients[row : row + outputs]
            if layers[layer, 2]:
                strips.scale_by_slope(of_sum, sums[row:], count)
            row, end = row - inputs, end - outputs * (inputs + 1)
            strips.add_outer(_matrix(total, end, inputs, outputs), of_sum, values[row : row + inputs], count)
            transposed = _matrix(weights, end, inputs, outputs).T
            strips.multiply(gradients[row : row + inputs], transposed, of_sum, count, np.bool_(False))
        strips.add_gated(gradients, weights[gate:], gradients[last:], count)
        strips.add_dots(total[gate:], gradients[last:], values, count)
        strips.write(of_x[sample], start, gradients, count)
        strips.write(of_addend[sample], start, gradients[x.shape[1] :], count)


@strips.operation
def _evaluate(
    values: ndarray,
    sums: ndarray,
    layers: ndarray,
    weights: ndarray,
    x: ndarray,
    addend: ndarray,
    start: int,
    count: int,
    needed: int,
) -> int:
    """Put each layer's inputs in `values`, and what it hands its GELU in `sums`, which may be the same strip.

    Only the first `needed` layers are computed. Returns where the gate starts in `weights`.
    """
    strips.read(values, x, start, count)
    row = end = 0
    for layer in range(len(layers)):
        inputs, outputs, activated = layers[layer, 0], layers[layer, 1], layers[layer, 2]
        matrix, before = _matrix(weights, end, inputs, outputs), values[row : row + inputs]
        row, end = row + inputs, end + outputs * (inputs + 1)
        if layer < needed:
            after, adding = (
                (sums if activated else values)[row : row + outputs],
                layer == 0 and len(addend) > 0,
            )
            if adding:
                strips.read(after, addend, start, count)
            strips.multiply(after, matrix, before, count, adding)
            if layer == len(layers) - 1:
                strips.add_gated(after, weights[end:], values, count)
            elif activated:
                strips.activate(values[row : row + outputs], after, count)
    return end


@njit(inline="always")
def _matrix(flat: ndarray, start: int, inputs: int, outputs: int) -> ndarray:
    """[W, b]. The last slice makes Numba forget the layout, so that one `multiply` serves all."""
    return flat[start : start + outputs * (inputs + 1)].reshape(outputs, inputs + 1)[:, :]
