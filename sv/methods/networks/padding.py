"""Keeping the padding of a batch out of its embeddings."""

from typing import NamedTuple

import torch
from torch import Tensor

SPARE_FRAMES = 8  # Padding is at least this long, so that one frame of it survives three halvings.


class Padding(NamedTuple):
    """Where each row's frames end. The default says that no row is padded."""

    lengths: Tensor | None = None  # (batch,)

    def clear(self, maps: Tensor, reach: int = 1) -> Tensor:
        """Zero, in place, the frames of maps (batch, channels, height, frames) that a convolution would
        read past each row's end. The rest of the padding holds rubbish, which no real frame sees.
        """
        if self.lengths is not None:
            rows = torch.arange(len(maps), device=maps.device)
            for offset in range(reach):
                maps[rows, :, :, self.lengths + offset] = maps.new_zeros(())
        return maps

    def strided(self, stride: int) -> "Padding":
        return self if self.lengths is None or stride == 1 else Padding(-(-self.lengths // stride))

    def shortened(self, frames: int) -> "Padding":
        return self if self.lengths is None else Padding(self.lengths - frames)

    def fill(self, frames: Tensor, value: float) -> Tensor:
        """Overwrite the padding of frames (batch, frames, units)."""
        if self.lengths is None:
            return frames
        padded = torch.arange(frames.shape[1], device=frames.device) >= self.lengths[:, None]
        return frames.masked_fill(padded[..., None], value)

    def counts(self, frames: Tensor) -> Tensor:
        """The real frames in each row, (batch, 1)."""
        if self.lengths is None:
            return torch.full((1, 1), frames.shape[1], device=frames.device)
        return self.lengths[:, None]

    def mean(self, frames: Tensor) -> Tensor:
        """(batch, frames, units) to (batch, units), in float32."""
        if self.lengths is None:
            return frames.mean(dim=1).float()
        return self.fill(frames, 0).sum(dim=1, dtype=torch.float32) / self.counts(frames)


UNPADDED = Padding()
