"""Kaldi's model files, binary or text: PLDA, diagonal and full GMMs, and i-vector extractors."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sv.errors import UserError
from sv.files.ark import parse_text_array, write_array

Fields = dict[str, list[np.ndarray]]  # what follows each <Token>
Triple = tuple[np.ndarray, np.ndarray, np.ndarray]


def read_plda(path: Path) -> Triple:
    """The mean, the transform and the between-speaker variances psi."""
    with _fields(path, "PLDA model") as fields:
        mean, transform, psi = fields["<Plda>"]
        _require(transform.shape == (len(psi), len(mean)) and psi.ndim == mean.ndim == 1 and psi.min() > -1e-6)
        return mean, transform, psi


def write_plda(path: Path, mean: np.ndarray, transform: np.ndarray, psi: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(b"\0B<Plda> ")
        for array in (mean, transform, psi):
            write_array(file, array.astype(np.float64))
        file.write(b"</Plda> ")


def read_gmm(path: Path) -> Triple:
    """Weights, means, and diagonal or full covariances."""
    with _fields(path, "GMM") as fields:
        [weights] = fields["<WEIGHTS>"]
        if "<DiagGMM>" in fields:
            [scaled], [precisions] = fields["<MEANS_INVVARS>"], fields["<INV_VARS>"]
            _require(precisions.shape == scaled.shape and precisions.min() > 1e-30)
            covariances = 1 / precisions
            means = scaled * covariances
        else:
            [scaled], covariances = fields["<MEANS_INVCOVARS>"], np.linalg.inv(fields["<INV_COVARS>"])
            _require("<FullGMM>" in fields and covariances.shape[:2] == scaled.shape)
            means = (covariances @ scaled[..., None])[..., 0]
        _require(means.ndim == 2 and weights.shape == means.shape[:1] and weights.min() >= 0)
        return weights, means, covariances


def read_ivector_extractor(path: Path) -> Triple:
    """Means, full covariances and loadings. Kaldi hides the means in a prior offset on the first factor."""
    with _fields(path, "i-vector extractor") as fields:
        if fields["<w>"][0].size:
            raise UserError(f"{path} was made with --use-weights=true, which Kaldi's recipes and sv do not use")
        loadings, covariances = np.array(fields["<M>"][1:]), np.linalg.inv(fields["<SigmaInv>"])
        _require(loadings.ndim == covariances.ndim == 3 and loadings.shape[:2] == covariances.shape[:2])
        return loadings[..., 0] * fields["<IvectorOffset>"][0].item(), covariances, loadings


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


@contextmanager
def _fields(path: Path, what: str) -> Iterator[Fields]:
    content, token = path.read_bytes(), ""
    fields: Fields = {}
    try:
        for item in _binary_items(content) if content.startswith(b"\0B") else _text_items(content):
            if isinstance(item, str):
                fields[token := item] = []
            else:
                _require(bool(np.isfinite(item).all()))
                fields[token].append(item)
        _require(token.startswith("</"))
        yield fields
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, struct.error):
        raise UserError(f"{path}: not a Kaldi {what}, or cut short") from None


def _binary_items(content: bytes) -> Iterator[str | np.ndarray]:
    file = io.BytesIO(content)
    file.seek(2)
    while match := re.compile(rb"<\S+> |[FD][VMP] |[\x04\x08]").match(content, file.tell()):
        head = file.read(len(match[0])).decode()
        if head.startswith("<"):
            yield head.strip()
        elif len(head) == 1:  # A lone number: a count, or a double.
            yield np.array(struct.unpack("<i" if head == "\4" else "<d", file.read(ord(head)))[0])
        else:
            shape = [struct.unpack("<xI", file.read(5))[0] for _ in range(2 if head[1] == "M" else 1)]
            size = shape[0] * (shape[0] + 1) // 2 if head[1] == "P" else int(np.prod(shape))
            dtype = np.dtype("<f4" if head[0] == "F" else "<f8")
            values = np.frombuffer(file.read(size * dtype.itemsize), dtype, size).astype(np.float64)
            yield _symmetric(values) if head[1] == "P" else values.reshape(shape)


def _text_items(content: bytes) -> Iterator[str | np.ndarray]:
    token = ""
    for match in re.finditer(rb"\[([^\]]*)\]|\S+", content):
        if match[0].startswith(b"<"):
            yield (token := match[0].decode())
        elif match[1] is None:
            yield np.array(float(match[0]))
        elif token in ("<INV_COVARS>", "<SigmaInv>"):
            yield _symmetric(np.array(match[1].split(), np.float64))
        else:
            yield parse_text_array(match[1])


def _symmetric(triangle: np.ndarray) -> np.ndarray:
    """From the rows of its lower triangle."""
    matrix = np.zeros((int(np.sqrt(2 * len(triangle))),) * 2)
    matrix[np.tril_indices(len(matrix))] = triangle
    return matrix + np.tril(matrix, -1).T
