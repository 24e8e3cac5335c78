#!/usr/bin/env python3
import logging
import re
from pathlib import Path
from typing import NamedTuple

from sv.errors import UserError
from sv.files.audio import find_audio
from sv.files.datadir import DataDir
from sv.files.tables import read_ids, read_lines
from sv.files.trials import read_trials
from sv.files.utterances import Utterance
from sv.runner.step import Input, OutputDir, run
from sv.stages.data import describe

RESULT_VERSION = 1

log = logging.getLogger("sv")

SPEAKER = r"id\d+"


class Speaker(NamedTuple):
    names: set[str]
    gender: str
    subset: str


def main(
    root: Input,
    data_dir: OutputDir,
    *,
    subset: str = "all",
    trials: list[Input] | None = None,
    without: Input | None = None,
) -> None:
    """Make a data dir from VoxCeleb 1 or 2. Ids are those of the trial lists: SPEAKER/VIDEO/00001.wav.

    --subset   dev, test or all, as vox1_meta.csv or vox2_meta.csv says, or else a dev/ or test/ folder
    --trials   keep only the utterances that these lists need
    --without  speakers to leave out, by id or name, such as voxceleb1_sitw_overlap.txt
    """
    if subset not in ("dev", "test", "all"):
        raise UserError(f"--subset is dev, test or all, not {subset}")
    metadata, unwanted = read_metadata(root), read_ids(without) if without else set()
    if not metadata and not all(re.fullmatch(SPEAKER, name) for name in unwanted):
        raise UserError(f"{without} lists speakers by name, which takes vox1_meta.csv in {root}")
    unwanted |= {speaker for speaker, known in metadata.items() if known.names & unwanted}
    needed = {key for path in trials or [] for side in ("enrol", "test") for key in read_trials(path)[side].unique()}
    found: dict[str, Utterance] = {}
    for path in find_audio(root):
        *above, speaker, video, _ = ("", "", *path.relative_to(root).parts)
        if not re.fullmatch(SPEAKER, speaker):
            continue
        if (
            subset != "all"
            and (metadata[speaker].subset if speaker in metadata else folder_subset(root, above, speaker)) != subset
        ):
            continue
        key = f"{speaker}/{video}/{path.stem}.wav"
        # Where an m4a file has been converted, the WAV beside it is faster to read.
        preferred = key not in found or path.suffix.lower() == ".wav"
        if preferred and speaker not in unwanted and (key in needed or not trials):
            found[key] = Utterance(key, speaker, str(path.absolute()))
    if not found:
        raise UserError(
            f"{root}: found no wanted audio in idNNNNN/VIDEO/FILE (the oldest release, by name, is not read)"
        )
    genders = {speaker: known.gender for speaker, known in metadata.items()}
    data = DataDir.of(found.values())
    if genders.keys() >= set(data.utt2spk.values()):
        data = DataDir({**data.tables, "spk2gender": genders}).subset(found)
    data.write(data_dir)
    log.info(describe(data))


def read_metadata(root: Path) -> dict[str, Speaker]:
    """Copies of the file differ in separator and padding."""
    speakers = {}
    for path in sorted(root.glob("vox[12]_meta.csv")):
        for number, line in read_lines(path):
            fields = [field.strip(' "') for field in re.split(r"\t" if "\t" in line else "[,;|]", line)]
            # Fields are told by their values, so that columns may be added or moved.
            ids, genders, subsets = (
                [field.lower() for field in fields if re.fullmatch(pattern, field, re.IGNORECASE)]
                for pattern in (SPEAKER, "m|f", "dev|test")
            )
            if ids:
                if len(genders) != 1 or len(subsets) != 1:
                    raise UserError(f"{path}, line {number}: expected an id, a name, m or f, and dev or test")
                speakers[ids[0]] = Speaker(set(fields), genders[0], subsets[0])
    return speakers


def folder_subset(root: Path, above: list[str], speaker: str) -> str:
    for folder in (*reversed(above), root.absolute().name, root.absolute().parent.name):
        if match := re.search(r"(?:^|_)(dev|test)(?:_|$)", folder):
            return match[1]
    raise UserError(f"{speaker} may be dev or test: no vox1_meta.csv or vox2_meta.csv in {root} has a line for it")


if __name__ == "__main__":
    run(main)
