"""Reading utterances: one channel of a stretch of a recording, at a chosen rate."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr
from pydantic import Field

from sv.errors import BadAudio, UserError
from sv.files import audio
from sv.settings import Settings

WIDE_BAND = 16000
MAX_OVERSHOOT = 0.5  # seconds by which a segment may outrun its recording, as in Kaldi


class Utterance(NamedTuple):
    id: str
    speaker: str
    source: str  # the value in wav.scp
    start: float = 0.0
    end: float = -1.0  # -1 is the end of the recording
    channel: int | None = None
    speed: float = 1.0  # of an augmented copy that is still to be made


class AudioOptions(Settings):
    channel: int = Field(-1, ge=-1, description="channel to read, from 0; -1 expects mono")
    allow_upsample: bool = Field(False, description="accept narrow-band audio for a wider-band front end")
    allow_commands: bool = Field(False, description="run the commands in wav.scp")


class UtteranceReader:
    """Keeps the last recording, so that its segments cost one decoding."""

    def __init__(self, folder: Path, rate: int, options: AudioOptions) -> None:
        self.folder, self.rate, self.options = folder, rate, options
        self._last: tuple[str, audio.Decoded] | None = None

    def __call__(self, utterance: Utterance) -> np.ndarray:
        source = utterance.source
        if self._last is None or self._last[0] != source:
            self._last = source, audio.load(source, self.folder, self.options.allow_commands)
        return self.cut(utterance, *self._last[1])

    def cut(self, utterance: Utterance, recording: np.ndarray, rate: int) -> np.ndarray:
        source = utterance.source
        if rate < min(self.rate, WIDE_BAND) and not self.options.allow_upsample:
            raise UserError(
                f"{source} is narrow-band ({rate} Hz), but the front end expects {self.rate} Hz; "
                f"use one with sample_frequency={rate} (for a recipe at 8 kHz, --conf 8khz), or set allow_upsample=true"
            )
        seconds = len(recording) / rate
        if utterance.start >= seconds or utterance.end > seconds + MAX_OVERSHOOT:
            raise BadAudio(f"the segment reaches past the end of {source} ({seconds:.2f} s)")
        end = round(utterance.end * rate) if utterance.end >= 0 else None
        channel = self._channel(utterance, recording.shape[1])
        samples = np.ascontiguousarray(recording[round(utterance.start * rate) : end, channel])
        return samples if rate == self.rate else soxr.resample(samples, rate, self.rate)

    def _channel(self, utterance: Utterance, count: int) -> int:
        if count == 1:  # Mono files may be mixed with others, or be a side that a command has picked.
            return 0
        channel = self.options.channel if utterance.channel is None else utterance.channel
        if not 0 <= channel < count:
            choices = " or ".join(f"channel={number}" for number in sorted({0, count - 1}))
            raise UserError(f"{utterance.source} has {count} channels; choose one, such as {choices}")
        return channel
