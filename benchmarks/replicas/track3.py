"""VoxSRC-22's track 3, for the voxceleb recipe, on a real change of corpus.

The speakers of speech/train whose names start with `ls` become CN-Celeb2, and the others VoxCeleb2.
speech/eval becomes the validation set, under anonymous names.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.replicas.voxceleb import lay_out_musan, rename
from benchmarks.replicas.writing import read, write, write_lines
from sv.errors import UserError
from sv.files.trials import read_trials
from sv.stages.data import HoldOut, hold_out, scan_speakers
from sv.stages.trials import TrialSettings, make_trials
from sv.stages.workers import available_cores

NOTE = "Replica: other speech laid out as VoxSRC-22's track 3. These are not figures for that challenge."
TARGET_PREFIX = "ls"


def build(source: Path, out: Path) -> dict[str, Any]:
    """Returns the recipe's settings for the replica."""
    train, test = scan_speakers(source / "speech/train"), scan_speakers(source / "speech/eval")
    moved = {speaker for speaker in train.spk2utt if speaker.startswith(TARGET_PREFIX)}
    if not 0 < len(moved) < len(train.spk2utt):
        raise UserError(f"some speakers of {source}/speech/train, and not all, must start with {TARGET_PREFIX}")
    known, target = train.of_speakers(train.spk2utt.keys() - moved), train.of_speakers(moved)
    vox2, cnceleb, validation = out / "voxceleb2", out / "CN-Celeb2_flac", out / "Track3_validation_data"
    files = {vox2 / f"dev/aac/{name}.m4a": key for key, name in rename(known, 20001).items()}
    names = {key: f"{name[:7]}/speech-{name[8:12]}-{name[-3:]}.flac" for key, name in rename(target, 10001).items()}
    files |= {cnceleb / "data" / name: key for key, name in names.items()}
    sources = {path: train.tables["wav.scp"][key] for path, key in files.items()}
    for listing, part in zip(("unlabelled", "labelled"), hold_out(target, HoldOut(share=0.1)), strict=True):
        write_lines(out / f"{listing}.txt", (names[key] for key in part.utt2spk))

    anonymous = {key: f"{number:05}.wav" for number, key in enumerate(sorted(test.utt2spk))}
    sources |= {validation / name: test.tables["wav.scp"][key] for key, name in anonymous.items()}
    given, listing = source / "speech/eval/trials", str(out / "Track3_validation_trials.txt")
    trials = read_trials(given) if given.exists() else make_trials(test, TrialSettings())
    write_lines(Path(listing), (f"{label:d} {anonymous[a]} {anonymous[b]}" for a, b, label in trials.rows()))
    sources |= lay_out_musan(known, source / "noise/train", out / "musan")
    with ThreadPoolExecutor(available_cores()) as pool:
        list(pool.map(lambda path: write(path, read(sources[path])), sources))
    corpus = {
        "voxceleb2": str(vox2),
        "cnceleb2": str(cnceleb),
        **{f"cnceleb2_{listing}": str(out / f"{listing}.txt") for listing in ("unlabelled", "labelled")},
        "voxsrc": {"track3": {"trials": listing, "audio": str(validation)}},
    }
    return {"base": "track3-small", "corpus": corpus, "sounds": {"musan": str(out / "musan")}, "note": NOTE}
