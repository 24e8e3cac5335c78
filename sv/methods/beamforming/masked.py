"""A trained mask network and a GEV or MVDR filter, applied to recordings of any length."""

from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from sv.errors import UserError
from sv.methods.beamforming import filters
from sv.methods.beamforming.alignment import cut, levels
from sv.methods.beamforming.masks import MaskNetwork
from sv.methods.beamforming.settings import Beamformer, MaskLayers
from sv.methods.networks.embedder import load_weights
from sv.methods.networks.hardware import autocast, choose_device, choose_dtype
from sv.methods.networks.settings import Hardware

BLOCK = 1500  # frames in memory at a time
MARGIN = 4  # frames to each side, so that the blocks join without a seam


class MaskBeamformer:
    def __init__(
        self, layers: MaskLayers, weights: dict[str, np.ndarray], settings: Beamformer, hardware: Hardware
    ) -> None:
        self.settings, self.shift, self.device = settings, layers.shift, choose_device(hardware)
        self.dtype = choose_dtype(hardware, self.device)
        self.network = MaskNetwork(layers)
        load_weights(self.network, weights, self.device)

    @torch.inference_mode()
    def __call__(self, channels: np.ndarray) -> np.ndarray:
        """(channels, samples) to (samples,), at the channels' mean level. One filter serves the whole recording."""
        shift, level, frames = self.shift, levels(channels), -(-channels.shape[1] // self.shift)
        blocks = list(pairwise(np.linspace(0, frames, -(-frames // BLOCK) + 1).astype(int).tolist()))

        @lru_cache(1)
        def spectra(first: int, end: int) -> Tensor:
            samples = cut(channels, (first - MARGIN) * shift, (end - first + 2 * MARGIN) * shift) / level[:, None]
            return filters.stft(torch.from_numpy(samples).to(self.device), shift)

        totals = self._covariances(spectra(*blocks[0]))
        for block in blocks[1:]:
            totals += self._covariances(spectra(*block))
        weights, output = self._filters(*totals), np.empty(frames * shift, np.float32)
        for first, end in blocks:
            samples = filters.istft(filters.apply(weights, spectra(first, end)), shift, (end - first + MARGIN) * shift)
            output[first * shift : end * shift] = samples[MARGIN * shift :].cpu().numpy()
        output = output[: channels.shape[1]]
        output *= level.mean() / levels(output[None])
        return output

    def _covariances(self, spectra: Tensor) -> Tensor:
        inner = spectra[:, MARGIN : -MARGIN - 1]
        with autocast(self.device, self.dtype):
            masks = self.network(inner).sigmoid()
        pooled = masks.mean(dim=1) if self.settings.pooling == "mean" else masks.quantile(0.5, dim=1)
        if not pooled.sum().isfinite():
            raise UserError("the network gave NaN or infinity; try precision=float32")
        return filters.covariances(inner, pooled)

    def _filters(self, speech: Tensor, noise: Tensor) -> Tensor:
        reference = filters.best_channel(speech, noise)
        if self.settings.method == "mvdr":
            return filters.mvdr(speech, noise, reference)
        weights = filters.gev(speech, noise)
        if self.settings.scaling == "reference":
            return filters.match_reference(weights, speech, reference)
        weights = filters.join_phases(weights)
        return filters.blind_normalisation(weights, noise) if self.settings.scaling == "ban" else weights
