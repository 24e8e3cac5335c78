#!/usr/bin/env python3
from sv.runner.gallery import Gallery
from sv.runner.step import Input, Source, run
from sv.runner.verifier import EmbeddingSettings, Verifier

RESULT_VERSION = 2


def main(model: Source, gallery: Source, speaker: str, files: list[Input], settings: EmbeddingSettings) -> None:
    """Add a speaker's recordings to a gallery, which is a file that is made if need be."""
    count = Gallery(Verifier(model, **dict(settings)), gallery).enroll(speaker, *files)
    print(f"{speaker} has {count} recording{'s' * (count > 1)} in {gallery}")


if __name__ == "__main__":
    run(main)
