"""VoxCeleb 1 and 2, SITW and MUSAN.

speech/train becomes VoxCeleb2 dev and speech/eval becomes VoxCeleb1 test, with its own trials as the O
list. E and H are drawn from the same speakers, and SITW splits them in two.
"""

import hashlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.replicas.writing import RATE, read, write, write_lines
from sv.files.audio import find_audio
from sv.files.datadir import DataDir
from sv.files.trials import read_trials
from sv.methods import synthesis
from sv.stages.data import scan_speakers
from sv.stages.trials import TrialSettings, make_trials
from sv.stages.workers import available_cores

NOTE = "Replica: other speech laid out as VoxCeleb and SITW. These are not figures for those corpora."
BABBLE_FILES = 400
MUSIC_FILES = 20


def build(source: Path, out: Path) -> dict[str, Any]:
    """Returns the recipe's settings for the replica."""
    train, test = scan_speakers(source / "speech/train"), scan_speakers(source / "speech/eval")
    vox1, vox2 = out / "voxceleb1", out / "voxceleb2"
    train_names, test_names = rename(train, 20001), rename(test, 10001)
    files = {vox2 / "dev/aac" / f"{name}.m4a": train.tables["wav.scp"][key] for key, name in train_names.items()}
    files |= {vox1 / "wav" / f"{name}.wav": test.tables["wav.scp"][key] for key, name in test_names.items()}
    write_lines(
        vox1 / "vox1_meta.csv",
        ["VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet"]
        + [f"{number}\t{name}\t{gender}\tUSA\ttest" for number, name, gender in _speakers(test, test_names)],
    )
    write_lines(
        vox2 / "vox2_meta.csv",
        ["VoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set "]
        + [f"{number} ,{name} ,{gender} ,dev " for number, name, gender in _speakers(train, train_names)],
    )
    given = source / "speech/eval/trials"
    for name, trials in {
        "veri_test2.txt": read_trials(given) if given.exists() else make_trials(test, TrialSettings()),
        "list_test_all2.txt": make_trials(test, TrialSettings(same_gender=False, seed=1)),
        "list_test_hard2.txt": make_trials(test, TrialSettings(seed=2)),
    }.items():
        write_lines(
            vox1 / name, (f"{label:d} {test_names[a]}.wav {test_names[b]}.wav" for a, b, label in trials.rows())
        )

    speakers = sorted(test.spk2utt)
    files |= _sitw(test.of_speakers(speakers[0::2]), out / "sitw/dev")
    files |= _sitw(test.of_speakers(speakers[1::2]), out / "sitw/eval")
    files |= lay_out_musan(train, source / "noise/train", out / "musan")
    with ThreadPoolExecutor(available_cores()) as pool:
        list(pool.map(lambda path: write(path, read(files[path])), files))
    corpus = {"voxceleb1": str(vox1), "voxceleb2": str(vox2), "sitw": str(out / "sitw")}
    return {"corpus": corpus, "sounds": {"musan": str(out / "musan")}, "note": NOTE}


def rename(data: DataDir, first: int) -> dict[str, str]:
    """Each utterance's idNNNNN/VIDEO/NNNNN."""
    numbers = {speaker: number for number, speaker in enumerate(sorted(data.spk2utt), first)}
    counts: Counter[str] = Counter()
    names = {}
    for key, speaker in sorted(data.utt2spk.items()):
        session = key.rpartition("/")[0]
        counts[session] += 1
        video = hashlib.sha256(session.encode()).hexdigest()
        names[key] = f"id{numbers[speaker]}/{video[:4]}-{video[4:7]}_{video[7:9]}/{counts[session]:05}"
    return names


def _speakers(data: DataDir, names: dict[str, str]) -> list[tuple[str, str, str]]:
    """New id, old id and gender. The metadata must have a gender, so an unknown one is written as m."""
    genders = data.tables.get("spk2gender", {})
    return [(names[ids[0]].partition("/")[0], old, genders.get(old, "m")) for old, ids in data.spk2utt.items()]


def _sitw(data: DataDir, root: Path) -> dict[Path, str]:
    """Writes the lists, and returns the audio to write. Assisted models use a file's first two seconds."""
    letters = str.maketrans("0123456789", "abcdefghij")
    paths = {key: f"audio/{f'{number:05}'.translate(letters)}.flac" for number, key in enumerate(sorted(data.utt2spk))}
    trials = make_trials(data, TrialSettings(targets=3000, nontargets=30_000, same_gender=False))
    genders = data.tables.get("spk2gender", {})
    write_lines(
        root / "keys/meta.lst",
        (
            f"{paths[key]} {speaker} {'fe' * (genders.get(speaker) == 'f')}male mic 1 0 0 1 none 0 indoor none"
            for key, speaker in data.utt2spk.items()
        ),
    )
    for condition, first, times in (("core", 10000, ""), ("assist", 50000, " 0.0 2.0")):
        models = {key: number for number, key in enumerate(trials["enrol"].unique().sort(), first)}
        write_lines(root / f"lists/enroll-{condition}.lst", (f"{models[key]} {paths[key]}{times}" for key in models))
        key_lines = [f"{models[a]} {paths[b]} {'tgt' if label else 'imp'}" for a, b, label in trials.rows()]
        write_lines(root / f"keys/{condition}-core.lst", key_lines)
    write_lines(root / "lists/test-core.lst", paths.values())
    return {root / path: data.tables["wav.scp"][key] for key, path in paths.items()}


def lay_out_musan(train: DataDir, noises: Path, root: Path) -> dict[Path, str]:
    """Babble is training speech, and the music is synthetic."""
    rng = np.random.default_rng(0)
    for number in range(MUSIC_FILES):
        write(root / f"music/fma/music-fma-{number:04}.wav", synthesis.music(5, RATE, rng))
    talkers = rng.permutation(sorted(train.tables["wav.scp"].values()))[:BABBLE_FILES]
    files = {root / f"speech/librivox/speech-librivox-{n:04}.wav": str(path) for n, path in enumerate(talkers)}
    return files | {
        root / f"noise/free-sound/noise-free-sound-{n:04}.wav": str(path) for n, path in enumerate(find_audio(noises))
    }
