"""GEV (Warsitz and Haeb-Umbach, 2007) and MVDR (Souden et al., 2010) filters from masks, differentiably.

Spectra are (..., channels, frames, bins), covariances (..., bins, channels, channels), and filters
(..., bins, channels). The output is w^H y.
"""

import torch
from torch import Tensor

LOADING = 1e-6
TINY = 1e-12
MIN_GAP = 1e-6  # between eigenvalues, as a share of the largest


def stft(samples: Tensor, shift: int) -> Tensor:
    """(..., samples) to (..., frames, bins). Frame n is centred on sample n * shift, and is four shifts long."""
    frames = torch.nn.functional.pad(samples, (2 * shift, 2 * shift)).unfold(-1, 4 * shift, shift)
    return torch.fft.rfft(frames * torch.hann_window(4 * shift, device=samples.device))


def istft(spectrum: Tensor, shift: int, length: int) -> Tensor:
    window = torch.hann_window(4 * shift, device=spectrum.device)
    return torch.istft(spectrum.mT, 4 * shift, shift, window=window, length=length)


def powers(spectra: Tensor) -> Tensor:
    return spectra.real.square() + spectra.imag.square()


def covariances(spectra: Tensor, masks: Tensor) -> Tensor:
    """Sums of mask y y^H over the frames, one for each of the masks (kinds, ..., frames, bins)."""
    y = spectra.movedim(-1, -3).contiguous()
    return torch.stack([(y * mask.mT.unsqueeze(-2)) @ y.mH for mask in masks]).to(torch.complex128)


def apply(filters: Tensor, spectra: Tensor) -> Tensor:
    """(..., frames, bins)"""
    return (filters.mT.conj().to(spectra.dtype).unsqueeze(-2) * spectra).sum(dim=-3)


def gev(speech: Tensor, noise: Tensor) -> Tensor:
    """The principal solution of speech w = lambda noise w, of unit length and any phase.

    With noise = L L^H, it is L^-H times the principal eigenvector of L^-1 speech L^-H.
    """
    lower = torch.linalg.cholesky(_conditioned(noise))
    inverse = torch.linalg.solve_triangular(lower, _identity(noise), upper=False)
    filters = (inverse.mH @ _principal(inverse @ _unit_trace(speech) @ inverse.mH)).squeeze(-1)
    return filters / powers(filters).sum(dim=-1, keepdim=True).sqrt()


def mvdr(speech: Tensor, noise: Tensor, reference: int) -> Tensor:
    """noise^-1 speech e / trace(noise^-1 speech), which keeps the speech as channel `reference` has it."""
    ratio = torch.linalg.solve(_conditioned(noise), _unit_trace(speech))
    return ratio[..., reference] / _trace(ratio).clamp(min=TINY)[..., None]


def best_channel(speech: Tensor, noise: Tensor) -> int:
    """The one with the highest signal-to-noise ratio, in decibels averaged over the bins."""
    signal, rest = (matrix.diagonal(dim1=-2, dim2=-1).real + TINY for matrix in (speech, noise))
    return int((signal / rest).log().mean(dim=0).argmax())


def join_phases(filters: Tensor) -> Tensor:
    """Turn each bin's filter (bins, channels) to the phase of the one below."""
    turns = torch.linalg.vecdot(filters[:-1], filters[1:]).angle().cumsum(dim=0)
    return torch.cat([filters[:1], filters[1:] * torch.exp(-1j * turns)[:, None]])


def blind_normalisation(filters: Tensor, noise: Tensor) -> Tensor:
    """Scale w by sqrt(w^H noise noise w / channels) / (w^H noise w)."""
    steering = (_conditioned(noise) @ filters[..., None]).squeeze(-1)
    return filters * (powers(steering).mean(dim=-1).sqrt() / torch.linalg.vecdot(filters, steering).real)[..., None]


def match_reference(filters: Tensor, speech: Tensor, reference: int) -> Tensor:
    """The gain and phase that bring the output's speech nearest to that of one channel, by least squares."""
    steering = (_unit_trace(speech) @ filters[..., None]).squeeze(-1)
    power = torch.linalg.vecdot(filters, steering).real.clamp(min=TINY)
    return filters * (steering[..., reference].conj() / power)[..., None]


def _principal(matrix: Tensor) -> Tensor:
    """The last eigenvector (..., size, 1).

    The gradient of torch's eigh is infinite wherever any two eigenvalues meet, as on identical channels.
    First-order perturbation needs only the gaps to the largest: dv = sum of u u^H dA v / gap over the others.
    """
    values, vectors = torch.linalg.eigh(matrix.detach())
    top, others = vectors[..., -1:], vectors[..., :-1]
    if not matrix.requires_grad:
        return top
    gaps = torch.maximum(values[..., -1:] - values[..., :-1], MIN_GAP * values[..., -1:].clamp(min=1))
    return top + others @ (others.mH @ ((matrix - matrix.detach()) @ top) / gaps[..., None])


def _conditioned(noise: Tensor) -> Tensor:
    """Positive definite, even for silence. Rounding in float32 sums can leave eigenvalues just under zero."""
    scaled = _unit_trace(noise)
    return scaled + LOADING * _identity(noise)


def _unit_trace(matrix: Tensor) -> Tensor:
    return matrix / _trace(matrix).clamp(min=TINY)[..., None, None]


def _trace(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1).real.sum(dim=-1)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)
