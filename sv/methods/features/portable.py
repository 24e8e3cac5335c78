"""The front end in torch, for export. It is built from the pipeline's own windows and filters."""

import numpy as np
import torch
from torch import Tensor, nn

from sv.methods.features.settings import FrontEnd
from sv.methods.features.spectral import EPSILON, fft_size, liftered_dct, mel_weights, window
from sv.methods.features.temporal import delta_filters


class PortableFrontEnd(nn.Module):
    def __init__(self, settings: FrontEnd, scale: float) -> None:
        """`scale` takes the samples to the 16-bit scale."""
        super().__init__()
        self.settings, self.scale, size, points = settings, scale, settings.window_samples, fft_size(settings)
        angles = 2 * np.pi / points * np.outer(np.arange(size), np.arange(points // 2))
        self.window, self.fourier, self.mel, self.cosines, self.deltas = (
            torch.tensor(array, dtype=torch.float32)
            for array in (
                window(settings),
                np.hstack([np.cos(angles), np.sin(angles)]),
                mel_weights(settings, points),
                liftered_dct(settings),
                delta_filters(settings.delta_order, settings.delta_window),
            )
        )

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Features (frames, dim), and which of them are speech. In digital silence none is."""
        settings = self.settings
        features, log_energy = self._static(self._frames(samples * self.scale))
        time = torch.arange(features.shape[0])
        speech = (features.amax(0) > features.amin(0)).any().expand(features.shape[0])
        if settings.subtract_mean:
            features = features - features.double().mean(0).float()
        if reach := settings.delta_order * settings.delta_window:
            contexts = (time[:, None] + torch.arange(-reach, reach + 1)).clamp(min=0).minimum(time[-1])
            features = (self.deltas @ features[contexts]).flatten(1)
        if settings.cmn_window:
            features = self._normalise(features, time)
        if settings.vad != "none":
            loud = log_energy > settings.vad_energy_threshold + settings.vad_energy_mean_scale * log_energy.mean()
            starts = (time - settings.vad_frames_context).clamp(min=0)
            ends = (time + settings.vad_frames_context).minimum(time[-1]) + 1
            needed = (ends - starts).float() * settings.vad_proportion_threshold
            speech = speech & (_sums(loud[:, None], starts, ends)[:, 0].float() >= needed)
        return features, speech

    def _frames(self, samples: Tensor) -> Tensor:
        size, shift, length = self.settings.window_samples, self.settings.shift_samples, samples.shape[0]
        if self.settings.snip_edges:
            return samples[torch.arange((length - size) // shift + 1)[:, None] * shift + torch.arange(size)]
        starts = torch.arange((length + shift // 2) // shift) * shift + shift // 2 - size // 2
        places = starts[:, None] + torch.arange(size)
        places = places.maximum(-1 - places)
        return samples[places.minimum(2 * length - 1 - places)]

    def _static(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        settings = self.settings
        raw = frames - frames.mean(1, keepdim=True) if settings.remove_dc_offset else frames
        frames = (raw - settings.preemphasis_coefficient * torch.cat([raw[:, :1], raw[:, :-1]], 1)) * self.window
        energy = (raw if settings.raw_energy else frames).square().sum(1, keepdim=True)
        log_energy = energy.clamp(min=max(EPSILON, settings.energy_floor)).log()
        real, imaginary = (frames @ self.fourier).square().chunk(2, dim=1)
        features = (real + imaginary if settings.use_power else (real + imaginary).sqrt()) @ self.mel
        if settings.use_log_fbank or settings.kind == "mfcc":
            features = features.clamp(min=EPSILON).log()
        if settings.kind == "fbank" and not settings.has_energy:
            return features, log_energy[:, 0]
        if settings.kind == "mfcc":
            cepstra = features @ self.cosines
            log_energy, features = log_energy if settings.has_energy else cepstra[:, :1], cepstra[:, 1:]
        first = log_energy * 2**0.5 if settings.htk_compat and not settings.has_energy else log_energy
        return torch.cat([features, first] if settings.htk_compat else [first, features], 1), log_energy[:, 0]

    def _normalise(self, features: Tensor, time: Tensor) -> Tensor:
        settings, width, count = self.settings, self.settings.cmn_window, time[-1] + 1
        if settings.center:
            starts = (time - width // 2).minimum(count - width).clamp(min=0)
            ends = (starts + width).minimum(count)
        else:
            ends = (time + 1).clamp(min=settings.min_cmn_window)
            starts, ends = ((time - width).clamp(min=0) - (ends - count).clamp(min=0)).clamp(min=0), ends.minimum(count)
        sizes = (ends - starts)[:, None].double()
        means = _sums(features, starts, ends) / sizes
        if not settings.norm_vars:
            return features - means.float()
        variances = _sums(features.double().square(), starts, ends) / sizes - means.square()
        return ((features - means) * (sizes > 1) / variances.clamp(min=1e-10).sqrt()).float()


def _sums(values: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    totals = nn.functional.pad(values.double().cumsum(0), (0, 0, 1, 0))
    return totals[ends] - totals[starts]
