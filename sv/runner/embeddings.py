"""The arrays that the public API returns: embeddings that carry the conditions of their recordings."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sv.errors import UserError


class EmbeddingMetadata(NamedTuple):
    speech_seconds: float | None = None
    bandwidth: float | None = None  # Hz
    speech_detector: str | None = None
    weights_digest: str | None = None


class _AnnotatedArray(np.ndarray):
    """An array whose attributes survive pickling. Arrays that are computed from it do not inherit them."""

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray.view, (np.asarray(self), type(self)), vars(self)

    def __setstate__(self, attributes: Any) -> None:
        vars(self).update(attributes)


class Embedding(_AnnotatedArray):
    """A float32 vector (dim,). The attributes are None where they are unknown, as after arithmetic or numpy.save."""

    metadata = EmbeddingMetadata()

    def __new__(
        cls,
        vector: ArrayLike,
        speech_seconds: float | None = None,
        bandwidth: float | None = None,
        speech_detector: str | None = None,
        weights_digest: str | None = None,
    ) -> Self:
        embedding = np.asarray(vector, np.float32).view(cls)
        if embedding.ndim != 1 or not np.isfinite(embedding).all():
            raise UserError(f"an embedding must be one finite vector; this array has shape {embedding.shape}")
        for name, value in (("speech_seconds", speech_seconds), ("bandwidth", bandwidth)):
            if value is not None and not 0 < value < np.inf:
                raise UserError(f"{name}={value} is not a positive number")
        embedding.metadata = EmbeddingMetadata(speech_seconds, bandwidth, speech_detector, weights_digest)
        return embedding

    @property
    def speech_seconds(self) -> float | None:
        return self.metadata.speech_seconds

    @property
    def bandwidth(self) -> float | None:
        return self.metadata.bandwidth


class EmbeddingBatch(_AnnotatedArray):
    """A float32 matrix (recordings, dim). Indexing or iterating over its first axis keeps each row's metadata."""

    row_metadata: Sequence[EmbeddingMetadata] | None = None

    def __new__(cls, vectors: np.ndarray, row_metadata: Sequence[EmbeddingMetadata]) -> Self:
        batch = vectors.view(cls)
        batch.row_metadata = row_metadata
        return batch

    def __setitem__(self, index: Any, values: Any) -> None:
        """Assigned rows may come from other recordings, so the metadata no longer applies."""
        super().__setitem__(index, values)
        self.row_metadata = None

    def __getitem__(self, index: Any) -> Any:
        values = np.asarray(self)[index]
        if self.row_metadata is None:
            return values
        if isinstance(index, int | np.integer):
            return Embedding(values, *self.row_metadata[int(index)])
        if isinstance(index, slice | list | np.ndarray) and values.ndim == 2:
            return EmbeddingBatch(values, [self.row_metadata[row] for row in np.arange(len(self))[index]])
        return values
