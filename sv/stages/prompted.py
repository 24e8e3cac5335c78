"""The lists of a text-dependent evaluation, and making them for a corpus that has none.

`text` holds what a speaker was asked to say. A recording that answers a prompt with other words, as a replay
does, is therefore an utterance of its own, with the same audio and that prompt as its text.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeInt, PositiveInt

from sv.errors import UserError
from sv.files.datadir import DataDir
from sv.files.prompts import number_words, read_prompts, vocabulary
from sv.files.tables import Table, write_table
from sv.files.trials import write_trials
from sv.settings import Settings, Share
from sv.stages.trials import find_sessions

log = logging.getLogger(__name__)

SETS = "background", "dev", "eval"
GENDERS = {"m": "male", "f": "female"}
# Each list sets the right speaker saying the right words against one other type of trial.
TrialType = Literal["impostor-correct", "target-wrong", "impostor-wrong"]
TYPES = {"impostor-correct": (False, True), "target-wrong": (True, False), "impostor-wrong": (False, False)}
SPEAKER_TRIALS = "trials-impostor-correct"
TRIAL_COLUMNS = {"enrol": pl.String, "test": pl.String, "speaker": pl.Boolean, "words": pl.Boolean}


class SplitSettings(Settings):
    dev: Share = Field(0.3, description="share of the speakers")
    eval: Share = Field(0.35, description="share of the speakers")
    enrolment: PositiveInt = Field(3, description="utterances in a model")
    models: PositiveInt = Field(3, description="for each speaker, at most; each is from another session")
    impostors: PositiveInt = Field(200, description="models of other speakers for each test, at most")
    seed: NonNegativeInt = 0


def write_lists(data: DataDir, models: Mapping[str, Sequence[str]], trials: pl.DataFrame, out: Path) -> None:
    """The data dir, `enrolments`, `trials`, and trials-TYPE with and without -male and -female.

    Besides enrol and test, `trials` has the columns speaker and words, which say if each is right.
    """
    data.write(out)
    write_table(out / "enrolments", {model: " ".join(keys) for model, keys in models.items()})
    known = data.tables.get("spk2gender", {})
    genders = {model: known.get(data.utt2spk[keys[0]], "").lower() for model, keys in models.items()}
    trials = trials.with_columns(
        target=pl.col("speaker") & pl.col("words"), gender=pl.col("enrol").replace_strict(genders)
    )
    write_trials(out / "trials", trials)
    for name, (speaker, words) in TYPES.items():
        chosen = trials.filter(pl.col("target") | ((pl.col("speaker") == speaker) & (pl.col("words") == words)))
        write_trials(out / f"trials-{name}", chosen)
        for gender, spelt in GENDERS.items():
            write_trials(out / f"trials-{name}-{spelt}", chosen.filter(gender=gender))
    log.info(f"{len(data.spk2utt)} speakers, {len(models)} models and {len(trials)} trials")


def with_wrong_prompts(data: DataDir, trials: pl.DataFrame) -> tuple[DataDir, pl.DataFrame]:
    """Make an utterance, TEST@PROMPT, for each trial whose words are wrong. The column prompt gives what was asked."""
    renamed = pl.col("test") + "@" + pl.col("prompt").str.replace_all(r"\s+", "-")
    wrong = trials.filter(~pl.col("words")).select("test", "prompt", key=renamed).unique().rows()
    tables = {name: dict(table) for name, table in data.tables.items()}
    keyed = {"text", "segments", "feats.scp", "vad.scp"} | (set() if "segments" in tables else {"wav.scp"})
    for name, table in tables.items():
        if name in keyed or name.startswith("utt2") or (name.startswith("reco2") and "wav.scp" in keyed):
            table |= {key: prompt if name == "text" else table[test] for test, prompt, key in wrong if test in table}
    return DataDir(tables), trials.with_columns(test=pl.when("words").then("test").otherwise(renamed))


def add_replays(prompts: Mapping[str, list[str]], trials: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Each test again, against another prompt that is as long if possible: for its speaker, and for one impostor."""
    said = {key: " ".join(prompts[key]) for key in trials["test"].unique().sort()}
    pool = sorted(set(said.values()))
    by_length: dict[int, list[str]] = {}
    for prompt in pool:
        by_length.setdefault(prompt.count(" "), []).append(prompt)
    if len(pool) < 2:
        raise UserError("the tests all have one prompt, so no trial can have the wrong words")
    asked: Table = {}
    for key, own in said.items():
        choices = alike if len(alike := by_length[own.count(" ")]) > 1 else pool
        drawn = choices[rng.integers(len(choices) - 1)]
        asked[key] = choices[-1] if drawn == own else drawn
    first = pl.int_range(pl.len()).shuffle(seed=0).over("test", "speaker") == 0
    replays = trials.filter(pl.col("speaker") | first).with_columns(
        words=False, prompt=pl.col("test").replace_strict(asked)
    )
    return pl.concat([trials, replays], how="diagonal")


def split_corpus(folder: Path, name: str, out: Path, settings: SplitSettings) -> None:
    if name not in SETS:
        raise UserError(f"the set must be one of {', '.join(SETS)}, not {name!r}")
    data, rng = DataDir.read(folder), np.random.default_rng(settings.seed)
    prompts, sets = read_prompts(data, folder), _share_speakers(data, settings, rng)
    trained = {key: prompts[key] for key in data.of_speakers(sets["background"]).utt2spk}
    number_words(prompts, vocabulary(trained, folder), folder)
    data, sessions = data.of_speakers(sets[name]), find_sessions(data)
    models: dict[str, list[str]] = {}
    tests: dict[str, list[str]] = {}  # by speaker
    for speaker, keys in data.spk2utt.items():
        own = list(_enrol(keys, prompts, sessions, settings))
        models |= {f"{speaker}-model{number}": chosen for number, chosen in enumerate(own, 1)}
        used = {sessions[key] for chosen in own for key in chosen}
        if not (others := [key for key in keys if sessions[key] not in used]):
            log.warning(
                f"{speaker} has one session, which flatters a system; utt2session or folders in the ids mark them"
            )
        tests[speaker] = others or sorted(set(keys).difference(*own))
    trials = pl.DataFrame(
        _trials(data, models, tests, 0 if name == "background" else settings.impostors, rng),
        TRIAL_COLUMNS,
        orient="row",
    )
    if not trials["speaker"].any():
        raise UserError(f"{folder}: no {name} speaker has two utterances")
    if name != "background":
        data, trials = with_wrong_prompts(data, add_replays(prompts, trials, rng))
    write_lists(data, models, trials, out)


def _share_speakers(data: DataDir, settings: SplitSettings, rng: np.random.Generator) -> dict[str, set[str]]:
    """Each gender is shared out in the same proportions."""
    genders, speakers = data.tables.get("spk2gender", {}), rng.permutation(sorted(data.spk2utt)).tolist()
    sets: dict[str, set[str]] = {name: set() for name in SETS}
    for gender in ("m", "f", ""):
        own = np.array([speaker for speaker in speakers if genders.get(speaker, "").lower() == gender], object)
        ends = np.round(np.cumsum([settings.eval, settings.dev]) * len(own)).astype(int)
        for name, part in zip(reversed(SETS), np.split(own, ends), strict=True):
            sets[name].update(part)
    if small := [name for name in SETS if len(sets[name]) < 2]:
        raise UserError(f"the {small[0]} set gets {len(sets[small[0]])} of the {len(speakers)} speakers, but needs two")
    return sets


def _enrol(
    keys: list[str], prompts: Mapping[str, list[str]], sessions: Table, settings: SplitSettings
) -> Iterator[list[str]]:
    """Up to half of a speaker's sessions each give a model, from the utterances that bring the most new words."""
    names = sorted({sessions[key] for key in keys})
    for session in names[: min(settings.models, max(1, len(names) // 2))]:
        left, heard = [key for key in keys if sessions[key] == session], set[str]()
        chosen = []
        for _ in range(min(settings.enrolment, len(left), max(1, len(keys) - 1))):
            best = max(left, key=lambda key: (len(set(prompts[key]) - heard), len(prompts[key])))
            chosen.append(left.pop(left.index(best)))
            heard.update(prompts[best])
        yield chosen


def _trials(
    data: DataDir, models: dict[str, list[str]], tests: dict[str, list[str]], impostors: int, rng: np.random.Generator
) -> Iterator[tuple[str, str, bool, bool]]:
    """Impostors have the speaker's gender, if there are any such."""
    genders = {speaker: gender.lower() for speaker, gender in data.tables.get("spk2gender", {}).items()}
    owners = {model: data.utt2spk[keys[0]] for model, keys in models.items()}
    for speaker, keys in tests.items():
        own, others = ([model for model in models if (owners[model] == speaker) == same] for same in (True, False))
        others = [model for model in others if genders.get(owners[model]) == genders.get(speaker)] or others
        for key in keys:
            yield from ((model, key, True, True) for model in own)
            drawn = rng.choice(len(others), min(impostors, len(others)), replace=False)
            yield from ((others[index], key, False, True) for index in np.sort(drawn))
