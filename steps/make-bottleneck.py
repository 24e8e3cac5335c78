#!/usr/bin/env python3
from sv.methods.networks.settings import Hardware
from sv.runner.step import Input, Jobs, OutputDir, run

RESULT_VERSION = 1


def main(
    model: Input, feature_dir: Input, out_dir: OutputDir, settings: Hardware, jobs: Jobs, *, append: Input | None = None
) -> None:
    """Compute a senone network's bottleneck features, joined to the features of --append."""
    from sv.stages.senones import make_bottleneck  # Importing torch takes a second.

    make_bottleneck(model, feature_dir, out_dir, append, settings, jobs)


if __name__ == "__main__":
    run(main)
