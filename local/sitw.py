#!/usr/bin/env python3
from pathlib import Path

from sv.errors import UserError
from sv.files.datadir import DataDir
from sv.files.tables import Table, read_lines, write_table
from sv.files.trials import read_trials, write_trials
from sv.runner.step import Input, OutputDir, run

RESULT_VERSION = 1


def main(root: Input, data_dir: OutputDir) -> None:
    """Make a data dir from SITW's dev/ or eval/ folder.

    Each key, such as keys/core-core.lst, becomes DATA_DIR/trials-core-core, and enrolments-core and
    enrolments-assist give each model's utterance. Ids are the paths; an assisted enrolment is a segment.
    """
    meta = {path: (speaker, gender[0].lower()) for path, speaker, gender, *_ in rows(root / "keys/meta.lst", 3)}
    spans: dict[str, tuple[str, str]] = {}
    for key in sorted(root.glob("keys/*-*.lst")):
        trials = read_trials(key)
        spans |= {path: (path, "0 -1") for path in trials["test"].unique()}
        write_trials(data_dir / f"trials-{key.stem}", trials)
    for condition in ("core", "assist"):
        enrolments: Table = {}
        listing = root / f"lists/enroll-{condition}.lst"
        for model, path, *times in rows(listing, 2) if condition == "core" or listing.exists() else ():
            if model in enrolments:
                raise UserError(f"{listing}: the model {model} appears twice")
            enrolments[model] = f"{path}-{model}" if times else path
            spans[enrolments[model]] = path, " ".join(times) or "0 -1"
        write_table(data_dir / f"enrolments-{condition}", enrolments)
    # Files with no line in meta.lst, such as some with several talkers, count as their own speaker.
    speakers = {key: meta.get(path, (path,))[0] for key, (path, _) in spans.items()}
    tables = {
        "wav.scp": {path: str((root / path).absolute()) for path, _ in spans.values()},
        "segments": {key: f"{path} {times}" for key, (path, times) in spans.items()},
        "utt2spk": speakers,
        "spk2gender": {speaker: gender for speaker, gender in meta.values() if gender in "mf"},
    }
    DataDir(tables).subset(speakers).write(data_dir)


def rows(path: Path, width: int) -> list[list[str]]:
    found = []
    for number, line in read_lines(path):
        found.append(line.split())
        if len(found[-1]) < width:
            raise UserError(f"{path}, line {number}: expected at least {width} fields")
    return found


if __name__ == "__main__":
    run(main)
