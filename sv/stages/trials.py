"""Making a trial list for a data dir that has none."""

import logging

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeInt, PositiveInt

from sv.errors import UserError
from sv.files.datadir import DataDir
from sv.files.tables import Table
from sv.methods.pairs import draw_pairs
from sv.settings import Settings

log = logging.getLogger(__name__)


class TrialSettings(Settings):
    targets: PositiveInt = Field(20_000, description="at most")
    nontargets: PositiveInt = Field(100_000, description="at most")
    same_gender: bool = Field(True, description="for non-targets, if spk2gender covers every speaker")
    seed: NonNegativeInt = 0


def find_sessions(data: DataDir) -> Table:
    """Each utterance's session: as utt2session says, or its segment's recording, or its id's folder."""
    named = data.tables.get("segments", {}) | data.tables.get("utt2session", {})
    return {key: named[key].split()[0] if key in named else key.rpartition("/")[0] for key in data.utt2spk}


def make_trials(data: DataDir, settings: TrialSettings, session_of: Table | None = None) -> pl.DataFrame:
    """Targets cross sessions if any speaker has several."""
    ids, rng, session_of = sorted(data.utt2spk), np.random.default_rng(settings.seed), session_of or find_sessions(data)
    speakers, sessions = (np.array([table[key] for key in ids]) for table in (data.utt2spk, session_of))
    targets = draw_pairs(speakers, sessions, settings.targets, rng)
    if not len(targets):
        log.warning("no speaker has two sessions, so target trials may share a recording and flatter a system")
        targets = draw_pairs(speakers, np.arange(len(ids)), settings.targets, rng)
    genders = data.tables.get("spk2gender", {})
    nontargets = np.empty((0, 2), int)
    if settings.same_gender and genders.keys() >= set(speakers):
        groups = np.array([genders[speaker].lower() for speaker in speakers])
        nontargets = draw_pairs(groups, speakers, settings.nontargets, rng)
    if not len(nontargets):
        nontargets = draw_pairs(np.zeros(len(ids)), speakers, settings.nontargets, rng)
    if not (len(targets) and len(nontargets)):
        raise UserError("trials need two or more speakers, and one with several utterances")
    names, pairs = pl.Series(ids), np.concatenate([targets, nontargets])
    labels = np.arange(len(pairs)) < len(targets)
    return pl.DataFrame({"enrol": names[pairs[:, 0]], "test": names[pairs[:, 1]], "target": labels}).sort(
        "enrol", "test"
    )
