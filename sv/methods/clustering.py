"""Pseudo-speakers for unlabelled embeddings."""

import numpy as np
from pydantic import Field, NonNegativeInt

from sv.errors import UserError
from sv.methods.backends.protocol import row_norms
from sv.settings import Settings

MAX_LEAVES = 10_000  # Merging holds the distances between all pairs of these.


class Clustering(Settings):
    clusters: int = Field(2000, ge=2, le=MAX_LEAVES, description="about the number of speakers")
    seed: NonNegativeInt = 0


def cluster(vectors: np.ndarray, settings: Clustering) -> np.ndarray:
    """A number from 0 for each of vectors (n, dim): Ward's merging of the centred unit vectors.

    In a large set, k-means first reduces them to MAX_LEAVES.
    """
    from sklearn.cluster import AgglomerativeClustering, MiniBatchKMeans

    if len(vectors) <= settings.clusters:
        raise UserError(f"clusters={settings.clusters} needs more than the {len(vectors)} embeddings that there are")
    leaves, leaf_of = vectors - vectors.mean(axis=0), np.arange(len(vectors))
    leaves /= row_norms(leaves)
    if len(leaves) > MAX_LEAVES:
        means = MiniBatchKMeans(MAX_LEAVES, init="random", batch_size=MAX_LEAVES, n_init=1, random_state=settings.seed)
        leaf_of = means.fit_predict(leaves)
        leaves = means.cluster_centers_ / row_norms(means.cluster_centers_)
    merged = AgglomerativeClustering(settings.clusters).fit_predict(leaves)
    return np.unique(merged[leaf_of], return_inverse=True)[1]
