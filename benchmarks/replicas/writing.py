"""Reading the source audio, and writing it in a corpus's containers."""

from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
import soundfile

from sv.files.audio import FULL_SCALE
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader

RATE = 16000


def read(source: Path | str, rate: int = RATE) -> np.ndarray:
    """Mono samples between -1 and 1."""
    reader = UtteranceReader(Path(), rate, AudioOptions(channel=0, allow_upsample=True))
    return (reader(Utterance("", "", str(source))) / FULL_SCALE).clip(-1, 1)


def write(path: Path, samples: np.ndarray, rate: int = RATE) -> None:
    """Mono audio in the container that the extension names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix != ".m4a":
        soundfile.write(path, samples, rate)
        return
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate, layout="mono", bit_rate=64_000, options={"aac_coder": "fast"})
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
