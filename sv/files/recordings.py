"""The forms of audio that the Python API accepts: paths, encoded bytes, binary file objects, arrays and tensors."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sv.errors import UserError
from sv.files.audio import decode_content, from_array, load
from sv.files.decoding import Decoded

Audio = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | ArrayLike


class Recording(NamedTuple):
    """Audio that another process can decode."""

    name: str  # for error messages
    decode: Callable[[], Decoded]


def prepare_recording(audio: Audio, rate: int | None, index: int | None = None) -> Recording:
    """A file object is read from its current position. `index` names a recording that has no path."""
    if isinstance(audio, str | os.PathLike):
        return Recording(os.fspath(audio), partial(load, os.fspath(audio)))
    suffix = "" if index is None else f" at index {index}"
    if isinstance(audio, bytes | bytearray | memoryview):
        name = f"the byte string{suffix}"
        return Recording(name, partial(decode_content, bytes(audio), name))
    if hasattr(audio, "read"):
        path = getattr(audio, "name", None)
        name = path if isinstance(path, str) else f"the file object{suffix}"
        if getattr(audio, "closed", False):
            raise UserError(f"{name} is closed")
        if not isinstance(audio.read(0), bytes):
            raise UserError(f"{name} is open in text mode; open it with mode 'rb'")
        return Recording(name, partial(decode_content, audio.read(), name))
    name = f"the array{suffix}"
    return Recording(name, partial(from_array, _convert_to_array(audio), rate, name))


def _convert_to_array(samples: ArrayLike) -> np.ndarray:
    torch = sys.modules.get("torch")  # Without that module, `samples` cannot be a tensor.
    if torch and isinstance(samples, torch.Tensor):
        return (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
    try:
        return np.asarray(samples)
    except ValueError:
        raise UserError("expected one recording, but got a sequence of sequences with different lengths") from None
