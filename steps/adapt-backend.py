#!/usr/bin/env python3
from sv.methods.backends.adaptation import Adaptation
from sv.runner.step import Input, OutputDir, run
from sv.stages.domains import adapt_backend

RESULT_VERSION = 1


def main(backend: Input, target_embeddings: Input, out_dir: OutputDir, settings: Adaptation) -> None:
    """Adapt a back end's mean, or its PLDA too, to unlabelled embeddings from a new domain."""
    adapt_backend(backend, target_embeddings, out_dir, settings)


if __name__ == "__main__":
    run(main)
