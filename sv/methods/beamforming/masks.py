"""The mask network of Heymann et al. (ICASSP 2016), and its two objectives (Mosner et al., Odyssey 2020)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sv.methods.beamforming import filters
from sv.methods.beamforming.settings import MaskLayers

FLOOR = 1e-6  # of a bin's power, as a share of its channel's mean
# Of the ideal masks: the speech's least SNR in dB, by frequency as a share of the band, and the noise's greatest.
SPEECH_SNR, NOISE_SNR = ((0.3, 0.5), (0, 5)), -10
SPEECH_BAND = (0.01, 0.975)


class MaskNetwork(nn.Module):
    def __init__(self, settings: MaskLayers) -> None:
        super().__init__()
        self.shift, bins, width = settings.shift, 2 * settings.shift + 1, settings.width
        self.lstm = nn.LSTM(bins, settings.lstm, batch_first=True, bidirectional=True)
        self.hidden = nn.Sequential(
            *(
                layer
                for inputs in (2 * settings.lstm, width)
                for layer in (nn.Dropout(settings.dropout), nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU6())
            )
        )
        self.head = nn.Linear(width, 2 * bins)

    def forward(self, spectra: Tensor) -> Tensor:
        """Logits (2, ..., frames, bins) of speech and of noise, for each channel of spectra (..., frames, bins)."""
        power = filters.powers(spectra).flatten(0, -3)
        logs = (power / power.mean(dim=(1, 2), keepdim=True).clamp(min=1e-20) + FLOOR).log()
        # Without its mean, the input depends on neither the level nor the microphone's response.
        logits = self.head(self.hidden(self.lstm((logs - logs.mean(dim=1, keepdim=True)) / 2)[0]))
        return logits.float().view(*spectra.shape[:-1], 2, -1).movedim(-2, 0)


class MaskObjective(nn.Module):
    """Binary cross-entropy against the ideal masks."""

    def __init__(self, network: MaskNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, mixture: Tensor, speech: Tensor, *, progress: float) -> dict[str, Tensor]:
        """Both are (batch, channels, samples)."""
        heard, wanted = filters.stft(mixture, self.network.shift), filters.stft(speech, self.network.shift)
        logits, ideal = self.network(heard), ideal_masks(filters.powers(wanted), filters.powers(heard - wanted))
        accuracy = ((logits > 0) == ideal).float().mean()
        return {"loss": functional.binary_cross_entropy_with_logits(logits, ideal.float()), "accuracy": accuracy}


class OutputObjective(MaskObjective):
    """The squared error of the GEV output's magnitudes. Its gain is arbitrary, so each bin is scaled to unit power."""

    def forward(self, mixture: Tensor, speech: Tensor, *, progress: float) -> dict[str, Tensor]:
        """`mixture` is (batch, channels, samples), and `speech` is the source (batch, samples)."""
        heard = filters.stft(mixture, self.network.shift)
        masks = self.network(heard).sigmoid().mean(dim=2)
        with torch.autocast(mixture.device.type, enabled=False):
            output = filters.apply(filters.gev(*filters.covariances(heard, masks)), heard)
            return {"loss": functional.mse_loss(_shape(output), _shape(filters.stft(speech, self.network.shift)))}


def ideal_masks(speech: Tensor, noise: Tensor) -> Tensor:
    """(2, ..., bins) from powers (..., bins). Bins that neither clearly dominates are in neither."""
    band = np.linspace(0, 1, speech.shape[-1])
    inside = torch.tensor((band >= SPEECH_BAND[0]) & (band < SPEECH_BAND[1]), device=speech.device)
    least = speech.new_tensor(10 ** (np.interp(band, *SPEECH_SNR) / 10))
    return torch.stack([(speech > least * noise) & inside, (speech < 10 ** (NOISE_SNR / 10) * noise) | ~inside])


def _shape(spectrum: Tensor) -> Tensor:
    power = filters.powers(spectrum)
    return (power / (power.mean(dim=-2, keepdim=True) + 1e-10) + FLOOR).sqrt()
