#!/usr/bin/env python3
from sv.methods.acoustic.settings import PosteriorSettings
from sv.runner.step import Input, Jobs, OutputDir, run

RESULT_VERSION = 1


def main(model: Input, feature_dir: Input, out_dir: OutputDir, settings: PosteriorSettings, jobs: Jobs) -> None:
    """Compute senone posteriors, into OUT_DIR/post.scp."""
    from sv.stages.senones import make_posteriors  # Importing torch takes a second.

    make_posteriors(model, feature_dir, out_dir, settings.min_post, settings, jobs)


if __name__ == "__main__":
    run(main)
