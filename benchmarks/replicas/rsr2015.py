"""RSR2015 part III, joined from single digits: digits/SPEAKER/DIGIT_ROUND.

Each session takes its digits from one round, so no recording is in both an enrolment and a test. It also has a
simulated handset, room and noise. A third of the speakers go to each of the three sets. `truth.ctm` gives the
span of each digit, as found in its clean recording.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from scipy.signal import butter, sosfilt

from benchmarks.replicas.writing import RATE, read, write_lines
from sv.errors import UserError
from sv.files.audio import find_audio
from sv.files.config import BUNDLED
from sv.files.tables import read_table
from sv.methods import synthesis
from sv.methods.augment import reverberate
from sv.runner.scripts import load_script
from sv.stages.prompted import GENDERS, SETS

NOTE = "Replica: other digits joined into RSR2015's prompts, with simulated handsets. Not figures for that corpus."
PROMPTS = [row.split() for row in load_script(BUNDLED / "local/rsr2015.py")["PROMPTS"]]
FIRST = {"m": (1, 51, 101), "f": (1, 48, 95)}  # the number of each set's first speaker
HANDSETS, OWN_HANDSETS = 6, 3  # as in the corpus, where a speaker's three take turns
RIPPLE = 6.0  # dB, of a handset's response
SNRS = 15.0, 30.0  # dB
SPAN_RANGE = 30.0  # dB under a digit's peak, at which it begins and ends
FRAME = RATE // 100
ABOVE_RUMBLE = butter(4, 300, "high", fs=RATE, output="sos")


def build(source: Path, out: Path) -> dict[str, Any]:
    """Returns the recipe's settings for the replica."""
    root, rng = out / "RSR2015", np.random.default_rng(0)
    rounds, known = _rounds(source / "digits"), source / "digits/spk2gender"
    genders = read_table(known) if known.exists() else {}
    handsets, noises = [_handset(rng) for _ in range(HANDSETS)], find_audio(source / "noise/train")
    truth: list[str] = []
    present = []
    for gender, spelt in GENDERS.items():
        # The layout needs a gender, so an unknown one is written as m.
        speakers = [speaker for speaker in rounds if genders.get(speaker, "m").lower() == gender]
        for turn, (name, first) in enumerate(zip(SETS, FIRST[gender], strict=True)):
            members = {f"{gender}{n:03}": speaker for n, speaker in enumerate(speakers[turn::3][:47], first)}
            for speaker, old in members.items():
                own = rng.permutation(HANDSETS)[:OWN_HANDSETS]
                for session, digits in enumerate(rounds[old], 1):
                    noise = read(noises[turn + 3 * rng.integers(len(noises) // 3)])
                    stem = root / "sph" / spelt / speaker / f"{speaker}_{session:02}"
                    truth += _session(stem, session, digits, handsets[own[(session - 1) % OWN_HANDSETS]], noise, rng)
            if members and name != "background":
                write_keys(root / "key/part3", name, gender, list(members), rng)
        present += [spelt] * (len(speakers) >= 6)
    write_lines(out / "truth.ctm", truth)
    return {"corpus": {"rsr2015": str(root)}, "genders": present, "note": NOTE}


def write_keys(
    folder: Path, name: str, gender: str, speakers: Sequence[str], rng: np.random.Generator, replays: int = 10
) -> None:
    """Every model meets every test. Of a session's ten tests, `replays` also have one wrong prompt,
    for their speaker and for one other.
    """

    def path(speaker: str, session: int, phrase: int) -> str:
        return f"{speaker}/{speaker}_{session:02}_{phrase:03}.sph"

    models = [(speaker, session) for speaker in speakers for session in (1, 4, 7)]
    write_lines(
        folder / f"trn/3seq10_{name}_{gender}.trn",
        (
            f"{speaker}_{session:02} "
            + ",".join(f"{GENDERS[gender]}/{path(speaker, session, n)}" for n in (61, 62, 63))
            for speaker, session in models
        ),
    )
    tests = [(session, phrase) for session in (2, 3, 5, 6, 8, 9) for phrase in range(64, 74)]
    prompts = ["-".join(PROMPTS[session - 1][phrase - 61]) for session, phrase in tests]

    def rows() -> Iterator[str]:
        for speaker, neighbour in zip(speakers, np.roll(speakers, 1), strict=True):
            for test, prompt in zip(tests, prompts, strict=True):
                wrong = rng.choice([other for other in prompts if other != prompt])
                for claimed, session in models:
                    trial = f"{claimed}_{session:02},{path(speaker, *test)}"
                    yield f"{prompt},{trial},{'Y,N,N,N' if claimed == speaker else 'N,N,Y,N'}"
                    if claimed in (speaker, neighbour) and test[1] < 64 + replays:
                        yield f"{wrong},{trial},{'N,Y,N,N' if claimed == speaker else 'N,N,N,Y'}"

    write_lines(folder / f"ndx/seq5_test{name}_{gender}.ndx", rows())


def _rounds(folder: Path) -> dict[str, list[dict[str, Path]]]:
    """Each speaker's first nine complete rounds, by digit."""
    found: dict[str, dict[str, dict[str, Path]]] = defaultdict(lambda: defaultdict(dict))
    for path in find_audio(folder):
        digit, _, turn = path.stem.partition("_")
        found[path.parent.name][turn][digit] = path
    rounds = {
        speaker: [own for own in turns.values() if own.keys() >= set("0123456789")][: len(PROMPTS)]
        for speaker, turns in found.items()
    }
    if short := [speaker for speaker, own in rounds.items() if len(own) < len(PROMPTS)]:
        raise UserError(f"{folder / short[0]} needs {len(PROMPTS)} rounds of ten digits, in files called DIGIT_ROUND")
    return rounds


def _session(
    stem: Path, session: int, digits: dict[str, Path], handset: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> Iterator[str]:
    """Writes the 13 prompts, and yields their lines of the CTM."""
    clips = {digit: read(path) for digit, path in digits.items()}
    spans = {digit: _span(clip) for digit, clip in clips.items()}
    level = np.concatenate([clips[digit][slice(*span)] for digit, span in spans.items()]).std()
    response, snr = np.convolve(handset, _room(rng)), rng.uniform(*SNRS)
    # A steady floor under the session's noise, which may be silent for long stretches.
    noise = noise / max(noise.std(), 1e-6) + 0.5 * synthesis.noise(len(noise), rng)
    stem.parent.mkdir(parents=True, exist_ok=True)
    for phrase, prompt in enumerate(PROMPTS[session - 1], 61):
        key, pieces = f"{stem.name}_{phrase:03}", [np.zeros(int(rng.uniform(0.1, 0.3) * RATE))]
        for digit in prompt:
            # A digit keeps some of its own surroundings, which fade in and out.
            (start, end), (before, after) = spans[digit], rng.integers(FRAME, 10 * FRAME, 2)
            piece = np.pad(clips[digit], (before, after))[start : end + before + after]
            piece[:before] *= np.linspace(0, 1, before)
            piece[-after:] *= np.linspace(1, 0, after)
            yield f"{key} 1 {(sum(map(len, pieces)) + before) / RATE:.3f} {(end - start) / RATE:.3f} {digit}"
            pieces.append(piece)
        speech = np.concatenate([*pieces, np.zeros(int(rng.uniform(0.1, 0.3) * RATE))]) / level
        heard = np.resize(np.roll(noise, rng.integers(len(noise))), len(speech)) / noise.std()
        samples = reverberate(speech, response) + 10 ** (-snr / 20) * reverberate(heard, handset)
        soundfile.write(
            stem.with_name(f"{key}.sph"), 0.7 * samples / np.abs(samples).max(), RATE, "PCM_16", format="NIST"
        )


def _span(clip: np.ndarray) -> tuple[int, int]:
    """The samples around the loudest frame that hold the digit. It may pause for 250 ms, as in a long stop.

    Some recordings have rumble and noise of their own, so the digit must also stand out from their quietest quarter.
    """
    clip = sosfilt(ABOVE_RUMBLE, clip)
    levels = 10 * np.log10(np.square(clip[: len(clip) // FRAME * FRAME]).reshape(-1, FRAME).mean(axis=1) + 1e-10)
    loud = np.flatnonzero(levels >= min(levels.max(), max(levels.max() - SPAN_RANGE, np.percentile(levels, 25) + 10)))
    run = next(run for run in np.split(loud, np.flatnonzero(np.diff(loud) > 25) + 1) if levels.argmax() in run)
    return run[0] * FRAME, (run[-1] + 1) * FRAME


def _handset(rng: np.random.Generator) -> np.ndarray:
    """The response of a microphone with an uneven spectrum and its own band."""
    hertz = np.fft.rfftfreq(512, 1 / RATE).clip(min=1)
    gains = 10 ** (np.interp(np.log(hertz), np.linspace(np.log(100), np.log(8000), 12), rng.normal(0, RIPPLE, 12)) / 20)
    gains /= np.sqrt((1 + (rng.uniform(80, 300) / hertz) ** 4) * (1 + (hertz / rng.uniform(4000, 8000)) ** 12))
    return np.fft.fftshift(np.fft.irfft(gains)) * np.hanning(512)


def _room(rng: np.random.Generator) -> np.ndarray:
    """The direct sound of a device at arm's length, and a decaying tail 8 to 20 dB under it."""
    decay = np.linspace(0, -3, int(rng.uniform(0.1, 0.3) * RATE))
    tail = rng.standard_normal(len(decay)) * 10**decay
    return np.append(1, tail / np.linalg.norm(tail) * 10 ** (-rng.uniform(8, 20) / 20))
