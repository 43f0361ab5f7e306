"""The spectral layer of the plane and the sphere: transform, mix channels per mode, transform back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from sci_reroute.fast.chains import Chain, Stage
from sci_reroute.fast.products import add_product, matrix_product, product

LEAST_VALUES_FOR_BANDS = 2**19


@dataclass
class Band:
    """A run of wavenumbers m of the last axis, and the transform of the other axes for them."""

    modes: tuple[int, int]  # How many m, and how many modes for each.
    analysis: Chain
    synthesis: Chain  # Applied transposed.
    lowest_degree: int | None = None  # On the sphere, where every m of a degree has the same weights.


@dataclass(eq=False)
class SpectralLayer:
    """A real Fourier transform of the last axis as (2 m, points) matrices, then the other axes in bands."""

    analysis: Tensor
    synthesis: Tensor
    bands: list[Band]
    tf32: bool = False

    def add_filtered(self, field: Tensor, weights: Tensor | None, onto: Tensor) -> Tensor:
        """onto + synthesis(weights * analysis(field)), for (batch, channel, *space) tensors.

        `weights` is (mode or degree, channel in, 2 x channel out), the real parts before the imaginary
        ones. With None the field is only truncated. `onto` may be overwritten.
        """
        waves = matrix_product(self.analysis, field.reshape(-1, field.shape[-1]).T, self.tf32)
        if len(self.bands) == 1:
            waves = self._filter(self.bands[0], waves, weights, field)
        else:
            parts = zip(self.bands, waves.split([2 * band.modes[0] for band in self.bands]), strict=True)
            waves = torch.cat([self._filter(band, part, weights, field) for band, part in parts])
        return add_product(onto, waves.T, self.synthesis, self.tf32)

    def _filter(self, band: Band, waves: Tensor, weights: Tensor | None, field: Tensor) -> Tensor:
        spectrum = band.analysis(waves).view(*band.modes, 2, *field.shape[:2])
        if weights is not None:
            weights = weights[band.lowest_degree :] if band.lowest_degree else weights
            spectrum = self._mix(spectrum, weights, by_degree=band.lowest_degree is not None)
        return band.synthesis(spectrum, transposed=True).reshape(waves.shape[0], -1)

    def _mix(self, spectrum: Tensor, weights: Tensor, by_degree: bool) -> Tensor:
        """(a + ib)(c + id) for each mode. One product gives ac, ad, bc and bd."""
        spectrum = spectrum.permute(*((1, 0) if by_degree else (0, 1)), 3, 2, 4)
        rows = spectrum.reshape(weights.shape[0], -1, spectrum.shape[-1])
        if rows.shape[1] == 2:
            # BLAS rounds differently for so few rows, and a sample should get the same digits in any batch.
            terms = product(rows.repeat(1, 2, 1), weights, tf32=self.tf32)[:, :2]
        else:
            terms = product(rows, weights, tf32=self.tf32)
        ac, ad, bc, bd = terms.view(*spectrum.shape[:3], 4, -1).unbind(3)
        return torch.stack([part.transpose(0, 1) if by_degree else part for part in (ac - bd, ad + bc)], 2)


def plane(grid: Sequence[int], kept: Sequence[int], like: Tensor) -> SpectralLayer:
    """neuraloperator's layer, for weights whose mode axes are reversed and flattened.

    It keeps the wavenumbers 0, 1, ... on the last axis, and -(kept // 2), ... on the others.
    """
    analysis, synthesis = Chain([]), Chain([])
    groups = kept[-1]
    for points, count in zip(grid[-2::-1], kept[-2::-1], strict=True):
        lowest = -(count // 2)
        # neuraloperator undoes fftshift with fftshift, which on an odd grid lowers each wavenumber by 1.
        for chain, first, scale in ((analysis, lowest, 1 / points), (synthesis, lowest - points % 2, 1)):
            waves, combination = _complex_fourier(points, range(first, first + count))
            chain.stages.append(Stage((waves * scale).to(like).expand(groups, -1, -1)))
            chain.stages.append(Stage(combination.to(like).expand(groups, -1, -1), spatial=False))
        groups *= count
    forward, back = _real_fourier(grid[-1], kept[-1])
    band = Band((kept[-1], math.prod(kept[:-1])), analysis, synthesis)
    return SpectralLayer(forward.to(like), back.to(like), [band])


def plane_operations(grid: Sequence[int], kept: Sequence[int]) -> float:
    """The floating-point operations for each grid point and channel in one transform of `plane`."""
    operations = 4.0 * kept[-1]
    values = 2 * kept[-1] / grid[-1]  # For each grid point, in what has been transformed so far.
    for points, count in zip(grid[-2::-1], kept[-2::-1], strict=True):
        operations += 2 * values * (count + 2) * (1 + 2 * count / points)
        values *= count / points
    return operations


def sphere(quadrature: Tensor, legendre: Tensor, longitudes: int, like: Tensor) -> SpectralLayer:
    """A convolution on the sphere, which has one weight matrix for each degree l.

    `legendre[m, l, latitude]` holds the Legendre functions, and `quadrature` the same times the
    quadrature weights. They vanish where l < m, so each band leaves out the degrees below its first m.
    """
    degrees = legendre.shape[1]
    orders = min(len(legendre), degrees)
    # A GPU, or a small field, loses more by joining bands than it saves.
    count = 2 if like.is_cpu and like[0].numel() >= LEAST_VALUES_FOR_BANDS else 1
    bands = []
    for first, last in pairwise(orders * index // count for index in range(count + 1)):
        chains = (
            Chain([Stage(table[first:last, first:].to(like))], True) for table in (quadrature, legendre)
        )
        bands.append(Band((last - first, degrees - first), next(chains), next(chains), lowest_degree=first))
    forward, back = _real_fourier(longitudes, orders)
    lift = 16  # Keeps small coefficients inside float16's range, and changes no digit in float32.
    return SpectralLayer((forward * (2 * math.pi * lift)).to(like), (back / lift).to(like), bands, tf32=True)


def _waves(points: int, count: int) -> Tensor:
    """The real and imaginary parts of exp(-2 pi i k j / points), indexed (k < count, part, j)."""
    k, j = (torch.arange(n, dtype=torch.float64, device="cpu") for n in (count, points))
    angle = torch.outer(k, j) * (2 * math.pi / points)
    parts = torch.stack([angle.cos(), -angle.sin()], 1)
    return parts.where(parts.abs() > 1e-9, 0)  # Rounded zeros would breed slow subnormal numbers.


def _real_fourier(points: int, count: int) -> tuple[Tensor, Tensor]:
    """The matrices of `rfft` and `irfft` with norm="forward", for the first `count` wavenumbers."""
    waves = _waves(points, count)
    back = waves.clone()
    back[1 : (points + 1) // 2] *= 2  # Each of these stands for its negative too.
    return waves.view(-1, points) / points, back.view(-1, points)


def _complex_fourier(points: int, wavenumbers: range) -> tuple[Tensor, Tensor]:
    """A complex Fourier transform in two real stages, so that k and -k share their sums over the grid.

    The first gives C = sum(z cos) and S = -sum(z sin) for each |k|. The second forms C + i sign(k) S.
    """
    k = torch.tensor(wavenumbers, device="cpu")
    waves = _waves(points, max(-wavenumbers[0], wavenumbers[-1]) + 1)
    one, i = waves.new_tensor([[1, 0], [0, 1]]), waves.new_tensor([[0, -1], [1, 0]])
    pairs = torch.cat([one.expand(len(k), 2, 2), k.sign().view(-1, 1, 1) * i], 2)
    chosen = torch.nn.functional.one_hot(k.abs(), len(waves))
    combination = pairs[:, :, None, :] * chosen[:, None, :, None]
    return waves.view(-1, points), combination.reshape(2 * len(k), -1)
