"""The equation u_t + c (u_x + 0.5 u_y) = D laplacian(u) on the periodic square [0, 2 pi)^2.

Each Fourier mode evolves alone, so the solution and the pathway are both exact.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

DT = 0.01
FLOW_DIRECTION = (1.0, 0.5)


def evolve(u: Tensor, c: Tensor, D: Tensor, time: float | Tensor = DT) -> Tensor:
    """The exact solution: mode k is multiplied by exp(-time (i c (kx + 0.5 ky) + D |k|^2)).

    `u` is (..., x, y). The controls and the time have size 1 on those two axes, and broadcast.
    """
    kx, ky = _wavenumbers(u)
    along_x = torch.exp(-time * (1j * c * FLOW_DIRECTION[0] * kx + D * kx**2))
    along_y = torch.exp(-time * (1j * c * FLOW_DIRECTION[1] * ky + D * ky**2))
    return u + _filter(u, along_x * along_y - 1)  # Exactly u where nothing changes.


def laplacian(u: Tensor) -> Tensor:
    kx, ky = _wavenumbers(u)
    return _filter(u, -(kx**2 + ky**2))


def pathway(fields: Mapping[str, Tensor], reference: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The exact one-step change from the reference controls to the actual ones, for `entry="input"`.

    A step at (c, D) is a step at (c - c0, D - D0) followed by one at (c0, D0). The pathway takes the
    first and the backbone the second. A control with no reference is left to the backbone. With D0 at
    the low end of its range, no mode is ever amplified.
    """
    u = fields["u"]
    c, D = (fields[name] - reference.get(name, fields[name]) for name in ("c", "D"))
    return {"u": evolve(u, c, D) - u}


def _wavenumbers(u: Tensor) -> tuple[Tensor, Tensor]:
    nx, ny = u.shape[-2:]
    kx = torch.fft.fftfreq(nx, 1 / nx, dtype=u.dtype, device=u.device)
    return kx[:, None], torch.fft.rfftfreq(ny, 1 / ny, dtype=u.dtype, device=u.device)


def _filter(u: Tensor, multiplier: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(u) * multiplier, s=u.shape[-2:])
