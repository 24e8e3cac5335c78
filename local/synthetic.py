#!/usr/bin/env python3
from sv.runner.step import OutputDir, run
from sv.stages.synthetic import SyntheticSettings, write_corpus

RESULT_VERSION = 1


def main(out_dir: OutputDir, settings: SyntheticSettings) -> None:
    """Generate synthetic voices in OUT_DIR/speech, with some noise and music beside them."""
    write_corpus(out_dir, settings)


if __name__ == "__main__":
    run(main)
