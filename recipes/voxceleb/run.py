#!/usr/bin/env python3
from pathlib import Path
from typing import Literal

from pydantic import Field

from sv.errors import UserError
from sv.runner.recipe import Recipe, run_recipe
from sv.runner.systems import Experiment, Name
from sv.runner.wiring import TrialSet, Wiring
from sv.settings import Many, Place, Settings


class Listed(Settings):
    trials: Place
    audio: Many[Place]
    blind: bool = False


class Corpus(Settings):
    voxceleb1: Place
    voxceleb2: Place | None = None
    train: Many[Literal["voxceleb1", "voxceleb2"]]
    lists: dict[Name, Place | None]
    sitw: Place | None = None
    sitw_conditions: Many[Literal["core-core", "core-multi", "assist-core", "assist-multi"]]
    sitw_overlap: Place | None = None
    voxsrc: dict[Name, Listed | None] = Field({})
    cnceleb1: Place | None = None
    cnceleb2: Place | None = None
    cnceleb2_unlabelled: Place | None = None
    cnceleb2_labelled: Place | None = None


class Conf(Experiment):
    corpus: Corpus


def stages(run: Recipe, conf: Conf) -> None:
    """Train on VoxCeleb, and evaluate on the VoxCeleb1 lists, SITW, VoxSRC-22 and CN-Celeb."""
    corpus, data = conf.corpus, run.work / "data"
    if "voxceleb2" in corpus.train and not corpus.voxceleb2:
        raise UserError("set corpus.voxceleb2, or corpus.train=voxceleb1")
    if "voxceleb1" in corpus.train and corpus.sitw and not corpus.sitw_overlap:
        raise UserError("some VoxCeleb1 speakers are in SITW; set corpus.sitw_overlap to the list of them")

    run.stage(1, "prepare and check the data")
    for name in corpus.train:
        overlap = corpus.sitw_overlap if name == "voxceleb1" else None
        run("local/voxceleb", getattr(corpus, name), data / f"{name}-dev", subset="dev", without=overlap)
    run("combine-data", *(data / f"{name}-dev" for name in corpus.train), data / "train")
    trial_sets, blind = prepare_trials(run, corpus, data)
    target = labelled = None
    if corpus.cnceleb2:
        run("local/cnceleb", corpus.cnceleb2, target := data / "cnceleb2", utterances=corpus.cnceleb2_unlabelled)
        if listing := corpus.cnceleb2_labelled:
            run("local/cnceleb", corpus.cnceleb2, labelled := data / "cnceleb2-labelled", utterances=listing)
    systems = Wiring(run, conf, data / "train", trial_sets, blind=blind, target=target, labelled=labelled)
    systems.check()

    run.stage(2, "pack and augment the audio")
    systems.pack()

    run.stage(3, "make features")
    systems.make_features()

    run.stage(4, "train the extractors")
    systems.train_extractors()

    run.stage(5, "extract embeddings")
    systems.extract()

    run.stage(6, "train the back ends")
    systems.train_backends()

    run.stage(7, "score, calibrate and fuse")
    systems.score()

    run.stage(8, "evaluate and report")
    systems.report()


def prepare_trials(run: Recipe, corpus: Corpus, data: Path) -> tuple[list[TrialSet], list[TrialSet]]:
    """The lists with labels, and those without."""
    lists = {name: corpus.voxceleb1 / path for name, path in corpus.lists.items() if path}
    if lists:
        run("local/voxceleb", corpus.voxceleb1, data / "voxceleb1", trials=list(lists.values()))
    trial_sets = [TrialSet(name, data / "voxceleb1", path) for name, path in lists.items()]
    blind: list[TrialSet] = []
    for part in ("dev", "eval") if corpus.sitw else ():
        sitw = data / f"sitw-{part}"
        run("local/sitw", Path(corpus.sitw or "", part), sitw)
        for condition in corpus.sitw_conditions:
            trials, enrolments = sitw / f"trials-{condition}", sitw / f"enrolments-{condition.partition('-')[0]}"
            trial_sets.append(TrialSet(f"sitw-{part}-{condition}", sitw, trials, enrolments))
    for name, listed in corpus.voxsrc.items():
        if listed:
            run("local/voxsrc22", listed.trials, *listed.audio, data / name)
            (blind if listed.blind else trial_sets).append(TrialSet(name, data / name, listed.trials))
    if corpus.cnceleb1:
        run("local/cnceleb", corpus.cnceleb1, data / "cnceleb1", subset="eval")
        trial_sets.append(TrialSet("cnceleb1", data / "cnceleb1", corpus.cnceleb1 / "eval/lists/trials.lst"))
    return trial_sets, blind


if __name__ == "__main__":
    run_recipe(stages)
