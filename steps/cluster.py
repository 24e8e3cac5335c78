#!/usr/bin/env python3
from sv.methods.clustering import Clustering
from sv.runner.step import Input, OutputFile, run
from sv.stages.domains import label_by_clustering

RESULT_VERSION = 1


def main(embeddings: Input, utt2spk: OutputFile, settings: Clustering) -> None:
    """Give unlabelled embeddings pseudo-speakers, for sv fine-tune --labels or sv average-speakers."""
    label_by_clustering(embeddings, utt2spk, settings)


if __name__ == "__main__":
    run(main)
