"""Reading Kaldi's binary files and the ark entries that an scp file indexes, independently of sv's readers."""

import io
import re
import struct
from pathlib import Path

import kaldiio
import numpy as np
import soundfile
from kaldiio.matio import read_matrix_or_vector


def read_posteriors(file):
    """Return a dense (frames, largest index + 1) matrix."""

    def read_value(code):
        return struct.unpack(f"<x{code}", file.read(5))[0]

    frames = []
    for _ in range(read_value("i")):
        frames.append([(read_value("i"), read_value("f")) for _ in range(read_value("i"))])
    matrix = np.zeros((len(frames), 1 + max(index for frame in frames for index, _ in frame)))
    for row, frame in zip(matrix, frames, strict=True):
        for index, posterior in frame:
            row[index] = posterior
    return matrix


def read_entry(location, is_posterior):
    ark_path, _, offset = location.rpartition(":")
    with Path(ark_path).open("rb") as file:
        file.seek(int(offset))
        if is_posterior:
            file.read(2)
            return read_posteriors(file)
        header = file.read(8)
        if header.startswith(b"RIFF"):
            return soundfile.read(io.BytesIO(header + file.read(struct.unpack("<I", header[4:])[0])))[0]
    return kaldiio.load_mat(location)


def read_kaldi_object(path):
    """Return the vectors and matrices of a binary model file, and the bytes between them."""
    content, arrays, tokens = path.read_bytes(), [], b""
    while match := re.search(rb"[FD][VM] ", content):
        tokens += content[: match.end()]
        file = io.BytesIO(b"\0B" + content[match.start() :])
        arrays.append(read_matrix_or_vector(file))
        content = file.read()
    return arrays, tokens + content


def read_scp(path):
    """Return the matrices, vectors, audio samples or posteriors by id."""
    rows = (line.split(maxsplit=1) for line in path.read_text().splitlines())
    return {key: read_entry(location, path.name == "post.scp") for key, location in rows}
