"""The VOiCES release, its 2019 challenge and the MultiSV lists, with VoxCeleb2, SITW and MUSAN beside them.

Some speakers of speech/train become the development set, in rooms 1 and 2. speech/eval is played in
rooms 3 and 4, with noises that no training meets. The challenge's evaluation set uses the measured
responses in rooms/. Enrolments are the clean sources.
"""

import gzip
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.replicas.voxceleb import _sitw, _speakers, lay_out_musan, rename
from benchmarks.replicas.writing import RATE, read, write, write_lines
from sv.files.audio import find_audio
from sv.files.datadir import DataDir
from sv.methods import rooms, synthesis
from sv.methods.beamforming.mixing import below, images
from sv.stages.data import HoldOut, hold_out, scan_speakers
from sv.stages.workers import available_cores

NOTE = (
    "Replica: other speech in simulated rooms, laid out as VOiCES, MultiSV and SITW; challenge-eval has measured "
    "rooms. These are not figures for those corpora."
)
# Size in metres, and the walls' absorption.
ROOMS = {1: ((4.2, 3.4, 2.6), 0.42), 2: ((7.0, 5.0, 3.0), 0.2), 3: ((5.2, 3.8, 2.7), 0.35), 4: ((7.6, 4.4, 2.8), 0.25)}
# Each one's place, as shares of the room's size. 06 hisses, and 12 is muffled behind a wall.
MICROPHONES = {
    "mc02-lav-clo": (0.42, 0.45, 0.4),
    "mc04-lav-mid": (0.62, 0.65, 0.4),
    "mc06-lav-far": (0.92, 0.3, 0.4),
    "mc08-lav-beh": (0.08, 0.7, 0.4),
    "mc10-lav-cec": (0.5, 0.25, 0.92),
    "mc12-lav-wal": (0.75, 0.95, 0.5),
}
SELF_NOISE = np.array([35, 35, 3, 35, 35, 12])  # dB below the speech
DISTRACTORS = ("none", "babb", "musi", "tele")
DISTRACTOR_SNRS = (0, 10)  # dB, over all the microphones
TALKER_PLACES, LOUDSPEAKERS, REFLECTIONS = 5, 2, 36
MAX_OFFSET = RATE // 5  # Recorders start and stop at different times.
ENROLMENTS, TESTS = 8, 14  # at most, for each speaker
DEVELOPMENT, CROWD = 0.12, 0.02  # shares of the training speakers; the crowd is the evaluation's babble
WORD_FILES = 900


class Source(NamedTuple):
    name: str  # spNNNN-chNNNNNN-sgNNNN
    path: str
    gender: str

    @property
    def speaker(self) -> str:
        return self.name.split("-")[0]

    @property
    def stem(self) -> str:
        return f"Lab41-SRI-VOiCES-src-{self.name}"

    def rng(self, use: int) -> np.random.Generator:
        return np.random.default_rng([use, zlib.crc32(self.name.encode())])


class Part(NamedTuple):
    """The development or the evaluation speakers, and where they are played."""

    name: str
    folder: str  # of the release
    enrolments: list[Source]
    tests: list[Source]
    rooms: dict[int, np.ndarray]  # (talker places + loudspeakers, microphones, taps)
    talkers: list[str]  # for babble
    noises: list[Path]


def build(source: Path, out: Path) -> dict[str, Any]:
    """Returns the recipe's settings for the replica."""
    train, dev = hold_out(scan_speakers(source / "speech/train"), HoldOut(share=DEVELOPMENT))
    train, crowd = hold_out(train, HoldOut(share=CROWD))
    test = scan_speakers(source / "speech/eval")
    parts = [
        Part("dev", "train", *_divide(dev, 1), _rooms(1, 2), _paths(train), find_audio(source / "noise/train")),
        Part("eval", "test", *_divide(test, 5001), _rooms(3, 4), _paths(crowd), find_audio(source / "noise/eval")),
    ]
    release, challenge, measured = out / "VOiCES_release", out / "VOiCES_competition", find_audio(source / "rooms")
    names = rename(train, 20001)
    files = {out / f"voxceleb2/dev/aac/{name}.wav": train.tables["wav.scp"][key] for key, name in names.items()}
    write_lines(
        out / "voxceleb2/vox2_meta.csv", (f"{a} ,{b} ,{gender} ,dev " for a, b, gender in _speakers(train, names))
    )
    files |= _sitw(test.of_speakers(sorted(test.spk2utt)[1::2]), out / "sitw/eval")
    files |= lay_out_musan(train, source / "noise/train", out / "musan")
    files |= {release / _clean(part, each): each.path for part in parts for each in part.enrolments + part.tests}
    with ThreadPoolExecutor(available_cores()) as pool:
        list(pool.map(lambda path: write(path, read(files[path])), files))
        arrays = [list(pool.map(partial(_record, part, release), part.tests)) for part in parts]
    for part, recorded in zip(parts, arrays, strict=True):
        _index(part, recorded, release)
        _multisv(part, recorded, out / "multisv")
    _challenge_dev(parts[0], arrays[0], release, challenge)
    _challenge_eval(parts[1], [read(path) for path in measured], release, challenge)
    folders = {
        "voxceleb2": "voxceleb2",
        "release": release.name,
        "challenge": challenge.name,
        "multisv": "multisv",
        "sitw": "sitw",
    }
    settings = {"corpus": {name: str(out / folder) for name, folder in folders.items()}, "note": NOTE}
    return settings | {"sounds": {"musan": str(out / "musan")}} | _words(source / "digits", out / "words")


def _paths(data: DataDir) -> list[str]:
    return sorted(data.tables["wav.scp"].values())


def _divide(data: DataDir, first: int) -> tuple[list[Source], list[Source]]:
    """Enrolments and tests."""
    rng, genders = np.random.default_rng(first), data.tables.get("spk2gender", {})
    sessions = {name: n for n, name in enumerate(sorted({key.rpartition("/")[0] for key in data.utt2spk}))}
    enrolments, tests = [], []
    for number, (speaker, ids) in enumerate(sorted(data.spk2utt.items()), first):
        sources = [
            Source(
                f"sp{number:04}-ch{sessions[key.rpartition('/')[0]]:06}-sg{segment:04}",
                data.tables["wav.scp"][key],
                genders.get(speaker, "m"),
            )
            for segment, key in enumerate(rng.permutation(ids).tolist())
        ]
        count = min(ENROLMENTS, -(-len(sources) // 3))
        enrolments += sources[:count]
        tests += sources[count : count + TESTS]
    return enrolments, tests


def _rooms(*numbers: int) -> dict[int, np.ndarray]:
    simulated = {}
    for number in numbers:
        rng, size = np.random.default_rng(number), np.array(ROOMS[number][0])
        microphones = size * np.array(list(MICROPHONES.values()))
        talkers = size * rng.uniform((0.2, 0.35, 0.45), (0.3, 0.65, 0.55), (TALKER_PLACES, 3))
        places = np.array([*talkers, *(rooms.place(size, microphones, rng) for _ in range(LOUDSPEAKERS))])
        simulated[number] = rooms.responses(size, ROOMS[number][1], places, microphones, RATE, REFLECTIONS).astype("f")
    return simulated


def _distractor(part: Part, kind: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` samples of unit power. Environmental sounds stand in for television."""
    if kind == "musi":
        layers = [synthesis.music(2, RATE, rng)]
    else:
        paths = rng.choice(np.array(part.talkers if kind == "babb" else part.noises), 3 if kind == "babb" else 1)
        layers = [read(path) for path in paths]
    one = np.ones(1)
    looped = [below(one, np.resize(np.roll(layer, rng.integers(len(layer))), count), 0) for layer in layers]
    return below(one, np.sum(looped, axis=0), 0)


def _scene(
    part: Part, source: Source, talker: np.ndarray, others: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, str]:
    """The speech and the distractor at each microphone, and the distractor's kind."""
    kind = str(rng.choice(DISTRACTORS))
    speech = images(np.pad(read(source.path), MAX_OFFSET)[None], talker[None])
    if kind == "none":
        return speech, np.zeros_like(speech), kind
    sounds = np.array([_distractor(part, kind, speech.shape[1], rng) for _ in others])
    return speech, below(speech, images(sounds, others), rng.uniform(*DISTRACTOR_SNRS)), kind


def _record(part: Part, release: Path, source: Source) -> list[str]:
    """Play a source in one room. Returns the path of each microphone's file."""
    rng = source.rng(0)
    room, place = int(rng.choice(list(part.rooms))), int(rng.integers(TALKER_PLACES))
    speech, noise, kind = _scene(part, source, part.rooms[room][place], part.rooms[room][TALKER_PLACES:], rng)
    hertz = np.fft.rfftfreq(256, 1 / RATE)
    wall = np.fft.fftshift(np.fft.irfft(1 / (1 + (hertz / 500) ** 2))).astype(np.float32)[None, None]
    speech[-1], noise[-1] = images(speech[-1:], wall)[0], images(noise[-1:], wall)[0]
    paths = []
    for microphone, heard, distractor, decibels in zip(MICROPHONES, speech, noise, SELF_NOISE, strict=True):
        samples = heard + distractor + below(heard, rng.standard_normal(len(heard), np.float32), decibels)
        late, early = rng.integers(MAX_OFFSET, size=2)
        name = f"Lab41-SRI-VOiCES-rm{room}-{kind}-{source.name}-{microphone}-dg{70 + 10 * place:03}"
        paths.append(f"distant-16k/speech/{part.folder}/rm{room}/{kind}/{source.speaker}/{name}.wav")
        write(release / paths[-1], _level(samples[late : len(samples) - early]))
    return paths


def _level(samples: np.ndarray) -> np.ndarray:
    return samples * (0.5 / np.abs(samples).max())


def _clean(part: Part, source: Source) -> str:
    return f"source-16k/{part.folder}/{source.speaker}/{source.stem}.wav"


def _index(part: Part, arrays: list[list[str]], release: Path) -> None:
    rows = [
        f"{path},{source.gender.upper()},{Path(path).stem},{_clean(part, source)},{int(source.speaker[2:])}"
        for source, paths in zip(part.tests, arrays, strict=True)
        for path in paths
    ]
    numbered = (f"{number},{row}" for number, row in enumerate(rows))
    write_lines(
        release / f"references/{part.folder}_index.csv", ["index,filename,gender,query_name,source,speaker", *numbered]
    )


def _trials(part: Part, models: Iterable[str], tests: list[str]) -> list[str]:
    """All pairs of one gender. Targets cross sessions, if any can."""
    pairs = [
        (f"{model} {test}", a.speaker == b.speaker, a.name.split("-")[1] == b.name.split("-")[1])
        for model, a in zip(models, part.enrolments, strict=True)
        for test, b in zip(tests, part.tests, strict=True)
        if a.gender == b.gender
    ]
    can_cross = any(target and not same for _, target, same in pairs)
    return [f"{pair} {'tgt' if target else 'imp'}" for pair, target, same in pairs if not (same and can_cross)]


def _multisv(part: Part, arrays: list[list[str]], root: Path) -> None:
    prefix, ids = f"core/MultiSV_{part.name}", {}
    for side, variant, sources, files in (
        ("enroll", "CE", part.enrolments, [[_clean(part, source)] for source in part.enrolments]),
        ("test", "v1" * (part.name == "eval"), part.tests, arrays),
    ):
        ids[side] = [f"{side}{number}" for number in range(len(sources))]
        logical = [f"Lab41-SRI-VOiCES-{source.name}-v1a" for source in sources]
        channels = [" ".join(f"VOiCES_rebuilt/{path.removesuffix('.wav')}" for path in paths) for paths in files]
        write_lines(root / f"{prefix}.{side}.scp", map("{}={}".format, ids[side], logical))
        write_lines(root / f"{prefix}.{side}.chmap{variant}.scp", map("{}={}".format, logical, channels))
    text = "".join(f"{line}\n" for line in _trials(part, ids["enroll"], ids["test"]))
    (root / f"{prefix}.txt.gz").write_bytes(gzip.compress(text.encode(), 1, mtime=0))


def _challenge_dev(part: Part, arrays: list[list[str]], release: Path, challenge: Path) -> None:
    """One microphone of each array."""
    root = challenge / "Development_Data/Speaker_Recognition"
    files = [_clean(part, source) for source in part.enrolments]
    files += [paths[number % len(paths)] for number, paths in enumerate(arrays)]
    paths = [f"sid_dev/{'/'.join(file.split('/')[-2:])}" for file in files]
    for path, file in zip(paths, files, strict=True):
        write(root / path, read(release / file))
    lists = root / "sid_dev_lists_and_keys"
    models, tests = _challenge_lists(paths, len(part.enrolments), lists, "dev")
    write_lines(lists / "dev-trial-keys.lst", _trials(part, models, tests))


def _challenge_eval(part: Part, measured: list[np.ndarray], release: Path, challenge: Path) -> None:
    """The talker and the distractor stand in two of the measured directions."""
    root, after = challenge / "Speaker_Recognition", challenge / "VOiCES_challenge_2019_post-eval-release"
    paths, originals = [], []
    for number, source in enumerate(part.enrolments + part.tests):
        if number < len(part.enrolments):
            samples, original = read(release / _clean(part, source)), source.stem
        else:
            rng = source.rng(1)
            talker, other = (measured[index][None] for index in rng.choice(len(measured), 2, replace=False))
            speech, noise, kind = _scene(part, source, talker, other[None], rng)
            samples, original = (
                _level((speech + noise)[0]),
                f"Lab41-SRI-VOiCES-rm5-{kind}-{source.name}-mc01-stu-clo-dg090",
            )
        paths.append(f"sid_eval/VOiCES_2019_Challenge_SID_eval_{number + 1:04}.wav")
        originals.append(f"{Path(paths[-1]).stem} {original}")
        write(root / paths[-1], samples)
    models, tests = _challenge_lists(paths, len(part.enrolments), root / "sid_eval_lists", "eval")
    write_lines(after / "VOiCES_challenge_2019_eval.SID.map", originals)
    keys = _trials(part, models, [Path(test).name for test in tests])
    write_lines(after / "VOiCES_challenge_2019_eval.SID.trial-keys.lst", keys)


def _challenge_lists(paths: list[str], enrolments: int, folder: Path, name: str) -> tuple[list[str], list[str]]:
    """The models and the tests."""
    models = [Path(path).stem for path in paths[:enrolments]]
    write_lines(folder / f"{name}-enroll.lst", map("{} {}".format, models, paths))
    write_lines(folder / f"{name}-test.lst", paths[enrolments:])
    return models, paths[enrolments:]


def _words(digits: Path, folder: Path) -> dict[str, Any]:
    """Spoken digits (SPEAKER/DIGIT_ROUND), if there are any, for a probe of the words."""
    if not digits.is_dir():
        return {}
    data = scan_speakers(digits)
    words = {key: Path(key).stem.partition("_")[0] for key in data.utt2spk}
    chosen = np.random.default_rng(0).permutation(sorted(words))[:WORD_FILES].tolist()
    DataDir({**data.tables, "utt2word": words}).subset(chosen).write(folder)
    return {"probes": {"more": {"digits": {"data": str(folder), "factors": ["word"]}}}}
