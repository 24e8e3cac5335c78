"""Finding, loading and encoding audio files. Samples are float32 on the scale of 16-bit integers, as in Kaldi."""

import logging
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from numbers import Real
from pathlib import Path, PurePosixPath

import numpy as np

from sv.errors import BadAudio, UserError, some
from sv.files.ark import find_ark, split_location
from sv.files.decoding import FULL_SCALE, RATES, Decoded, decode, wav_header
from sv.files.ids import composed

log = logging.getLogger(__name__)

EXTENSIONS = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".sph"}
_OTHER_AUDIO = {".aac", ".aif", ".aiff", ".amr", ".au", ".mp4", ".pcm", ".shn", ".webm", ".wma"}
_LOUDEST = 8  # Filters and lossy codecs overshoot 1, but not by this much.


def find_audio(root: Path) -> list[Path]:
    """The audio files under `root`, sorted. Links are followed and hidden names are skipped."""
    if not root.is_dir():
        raise UserError(f"{root}: no such folder")
    files = walk(root)
    found = [path for path in files if path.suffix.lower() in EXTENSIONS]
    if skipped := [str(path) for path in files if path.suffix.lower() in _OTHER_AUDIO]:
        log.warning(f"skipping audio in formats that are not read: {some(skipped)}")
    if not found:
        raise UserError(f"{root}: no audio files ({', '.join(sorted(EXTENSIONS))})")
    return found


def find_by_stem(roots: Sequence[Path]) -> dict[str, Path]:
    """The audio files under the roots, by their names in lower case without the extension."""
    return {path.stem.lower(): path for root in roots for path in walk(root) if path.suffix.lower() in EXTENSIONS}


def find_listed(names: Iterable[str], roots: Sequence[Path], listing: Path) -> dict[str, Path]:
    """The audio under the roots whose path ends in each name. Extensions need not agree."""
    by_stem = defaultdict(list)
    for path in dict.fromkeys(path.absolute() for root in roots for path in find_audio(root)):
        by_stem[composed(path.stem)].append(path)
        by_stem[composed(f"{path.parent.name}/{path.stem}")].append(path)
    found, missing = {}, []
    for name in names:
        bare, dot, extension = name.rpartition(".")
        parts = PurePosixPath(composed(bare if f"{dot}{extension.lower()}" in EXTENSIONS else name)).parts
        paths = [path for path in by_stem["/".join(parts[-2:])] if _ends_in(path.parent, parts[:-1])]
        if len({path.parent for path in paths}) > 1:
            raise UserError(f"{listing}: {name} could be {paths[0]} or {paths[-1]}")
        if paths:
            found[name] = paths[-1]  # A WAV sorts after the file that it was converted from.
        else:
            missing.append(name)
    if missing:
        raise UserError(f"{listing} names audio that is not under {some(map(str, roots))}: {some(missing)}")
    return found


def _ends_in(folder: Path, names: tuple[str, ...]) -> bool:
    return not names or tuple(map(composed, folder.parts[-len(names) :])) == names


def walk(folder: Path, ancestors: tuple[str, ...] = ()) -> list[Path]:
    """The visible files under `folder`, sorted."""
    if (real := os.path.realpath(folder)) in ancestors:
        return []
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.name.startswith("."):
            found += walk(folder / entry.name, (*ancestors, real)) if entry.is_dir() else [folder / entry.name]
    return found


def load(source: str, folder: Path = Path(), allow_commands: bool = False) -> Decoded:
    """Decode the value of a line of the wav.scp in `folder`: a path, `ark:offset`, or a command."""
    if source.endswith("|") and not allow_commands:
        raise UserError(f"wav.scp has the command {source!r}; if you trust it, set allow_commands=true")
    try:
        content = _read(source, folder)
    except (OSError, ValueError) as error:
        raise BadAudio(f"cannot read {source}: {getattr(error, 'strerror', None) or error}") from None
    return decode_content(content, source)


def decode_content(content: bytes, name: str) -> Decoded:
    """Decode the bytes of an audio file, which error messages call `name`."""
    try:
        samples, rate = decode(content)
    except (OSError, ValueError) as error:
        raise BadAudio(f"cannot read {name}: {error}") from None
    if not samples.size:
        raise BadAudio(f"{name} is empty")
    return samples, rate


def from_array(samples: np.ndarray, rate: int | None, name: str = "the array") -> Decoded:
    """Floats between -1 and 1, or 16-bit integers. Of two axes, the shorter is the channels."""
    if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
        raise UserError(
            f"{name}: expected audio as float or int16 with one or two axes, not {samples.dtype} {samples.shape}"
        )
    if not (isinstance(rate, Real) and rate and RATES[0] <= rate <= RATES[1]):
        raise UserError(f"{name} needs its rate in Hz, not rate={rate!r}")
    if not (samples.size and np.isfinite(samples).all()):
        raise BadAudio(f"{name} is empty, or holds NaN or infinity")
    if samples.dtype.kind == "f" and np.abs(samples).max() > _LOUDEST:
        raise UserError(
            f"{name}: float samples must lie between -1 and 1; if these are 16-bit values, divide by {FULL_SCALE}"
        )
    columns = samples.reshape(len(samples), -1).astype(np.float32) * (FULL_SCALE if samples.dtype.kind == "f" else 1)
    return columns if len(columns) >= columns.shape[1] else columns.T, rate


def encode_wav(samples: np.ndarray, rate: int) -> bytes:
    """Mono 16-bit WAV. A signal that would clip is turned down."""
    excess = max(1.0, samples.max() / (FULL_SCALE - 1), samples.min() / -FULL_SCALE)
    return wav_header(rate, 2 * len(samples)) + np.rint(samples / excess).astype("<i2").tobytes()


def _read(source: str, folder: Path) -> bytes:
    if source.endswith("|"):
        done = subprocess.run(source[:-1], shell=True, capture_output=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise ValueError(f"exit status {done.returncode} {done.stderr.decode(errors='replace').strip()}")
        return done.stdout
    name, offset = split_location(source)
    with open(name if offset is None else find_ark(name, folder), "rb", buffering=0) as file:  # noqa: PTH123
        if offset is None:
            return file.read()
        size = int.from_bytes(os.pread(file.fileno(), 4, offset + 4), "little")
        return os.pread(file.fileno(), min(8 + size, os.fstat(file.fileno()).st_size), offset)
