#!/usr/bin/env python3
from sv.runner.step import Input, OutputDir, run
from sv.stages.backends import export_kaldi, load_backend

RESULT_VERSION = 1


def main(backend: Input, out_dir: OutputDir) -> None:
    """Write a PLDA back end as Kaldi's mean.vec, transform.mat and plda."""
    export_kaldi(load_backend(backend), out_dir)


if __name__ == "__main__":
    run(main)
