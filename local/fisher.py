#!/usr/bin/env python3
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from sv.errors import UserError
from sv.files.audio import find_by_stem, walk
from sv.files.datadir import DataDir
from sv.files.tables import Table, read_lines
from sv.runner.step import Input, OutputDir, run
from sv.stages.calls import Side, calls_data, read_rows
from sv.stages.data import describe

RESULT_VERSION = 1

NOISES = re.compile(r"\[(sigh|cough|mn|breath|lipsmack)\]")


def main(roots: list[Input], data_dir: OutputDir) -> None:
    """Make a data dir of transcribed segments from the folders of Fisher English's audio and transcripts."""
    audio, paths = find_by_stem(roots), [path for root in roots for path in walk(root)]
    transcripts = {path.stem.lower(): path for path in paths if re.fullmatch(r"(?i)fe_03_\d+\.txt", path.name)}
    sides, segments, texts = [], Table(), Table()
    for table in (path for path in paths if path.name.lower().endswith("calldata.tbl")):
        for call in read_rows(table, 12):
            stem = f"fe_03_{call[0].zfill(5)}"
            if stem not in audio or stem not in transcripts:
                continue
            recordings = {}
            for channel, column in (("a", 5), ("b", 10)):
                gender = call[column + 1][:1].lower()
                speaker = f"fisher-{call[column]}_{gender}"  # People shared PINs.
                recordings[channel] = f"{speaker}-{stem}-{channel}"
                sides.append(Side(recordings[channel], speaker, gender, audio[stem], channel))
            for start, end, channel, words in turns(transcripts[stem]):
                key = f"{recordings[channel]}-{round(start * 100):06}-{round(end * 100):06}"
                segments[key], texts[key] = f"{recordings[channel]} {start} {end}", words
    if not segments:
        raise UserError(
            f"found no call with audio, a transcript and a row of calldata.tbl in {', '.join(map(str, roots))}"
        )
    whole = calls_data(sides)
    speakers = {key: whole.utt2spk[segment.split()[0]] for key, segment in segments.items()}
    data = DataDir({**whole.tables, "segments": segments, "text": texts, "utt2spk": speakers}).subset(speakers)
    data.write(data_dir)
    unused = len(transcripts) - len(sides) // 2
    logging.getLogger("sv").info(f"{describe(data)}; {unused} transcripts have no audio or no row in calldata.tbl")


def turns(path: Path) -> Iterator[tuple[float, float, str, str]]:
    """Start, end, channel and words. Turns with uncertain words are left out, as in Kaldi."""
    for number, line in read_lines(path):
        if line.startswith("#"):
            continue
        if not (match := re.fullmatch(r"(?i)(\d+\.?\d*)\s+(\d+\.?\d*)\s+([AB])\d?:(.*)", line)):
            raise UserError(f"{path}, line {number}: expected a start, an end, A: or B:, and words")
        start, end, words = float(match[1]), float(match[2]), " ".join(match[4].split())
        if path.stem.endswith("11487") and start == 31.09:  # a known misprint
            start = 231.09
        if words and "((" not in words and start < end:
            yield start, end, match[3].lower(), NOISES.sub("[noise]", words)


if __name__ == "__main__":
    run(main)
