#!/usr/bin/env python3
from json import dumps

from sv.errors import UserError
from sv.runner.step import Source, run
from sv.runner.verifier import Verifier, VerifierSettings

RESULT_VERSION = 2


def main(paths: list[Source], settings: VerifierSettings, *, json: bool = False) -> None:
    """Say whether two recordings have one speaker.

    PATHS are [MODEL] ENROLLMENT TEST. MODEL is a directory or a name from sv models; the default is campplus.
    """
    if len(paths) not in (2, 3):
        raise UserError(f"expected 2 or 3 paths, as in sv verify [MODEL] ENROLLMENT TEST, but got {len(paths)}")
    *models, enrollment, test = paths
    for path in (enrollment, test):  # before a model is downloaded
        if not path.exists() or path.is_dir():
            raise UserError(f"{path}: no such file; expected sv verify [MODEL] ENROLLMENT TEST")
    result = Verifier(models[0] if models else None, **dict(settings)).verify(enrollment, test)
    print(dumps(result.as_dict()) if json else result)


if __name__ == "__main__":
    run(main)
