#!/usr/bin/env python3
from json import dumps

from sv.runner.gallery import Gallery
from sv.runner.step import Input, Source, run
from sv.runner.verifier import Verifier, VerifierSettings

RESULT_VERSION = 2


def main(model: Source, gallery: Input, file: Input, settings: VerifierSettings, *, json: bool = False) -> None:
    """Say which speaker of a gallery is in a recording, or that none of them is."""
    result = Gallery(Verifier(model, **dict(settings)), gallery).identify(file)
    print(dumps(result.as_dict()) if json else result)


if __name__ == "__main__":
    run(main)
