#!/usr/bin/env python3
from sv.runner.gallery import remove_speaker
from sv.runner.step import Input, run

RESULT_VERSION = 1


def main(gallery: Input, speaker: str) -> None:
    """Remove a speaker from a gallery."""
    remove_speaker(gallery, speaker)


if __name__ == "__main__":
    run(main)
