#!/usr/bin/env python3
from typing import Literal

from pydantic import NonNegativeInt

from sv.errors import UserError
from sv.runner.farfield import FarFieldWiring
from sv.runner.farfield_systems import FarFieldExperiment
from sv.runner.recipe import Recipe, run_recipe
from sv.runner.systems import Name
from sv.runner.wiring import TrialSet
from sv.settings import Many, Place, Settings


class Lists(Settings):
    trials: Place
    enrol: tuple[Place, Place]  # the scp and the channel map
    test: tuple[Place, Place]


class Corpus(Settings):
    voxceleb2: Place | None
    more_train: Many[Place]
    release: Place | None
    recorded_rooms: Many[str]
    recorded_arrays: NonNegativeInt
    multisv: Place | None
    arrays: dict[Name, Lists | None]
    challenge: Place | None
    challenge_sets: Many[Literal["eval", "dev"]]
    sitw: Place | None


class Conf(FarFieldExperiment):
    corpus: Corpus


def stages(run: Recipe, conf: Conf) -> None:
    """Far-field verification on VOiCES, with pairwise back ends, beamformers and disentangled embeddings."""
    corpus, data = conf.corpus, run.work / "data"
    if not (corpus.voxceleb2 or corpus.more_train):
        raise UserError("set corpus.voxceleb2 or corpus.more_train; the back ends need training speakers")
    if corpus.multisv and not corpus.release:
        raise UserError("the MultiSV lists name audio in the VOiCES release; set corpus.release")

    run.stage(1, "prepare and check the data")
    if corpus.voxceleb2:
        run("local/voxceleb", corpus.voxceleb2, data / "voxceleb2", subset="dev")
    run("combine-data", *[data / "voxceleb2"] * bool(corpus.voxceleb2), *corpus.more_train, data / "train")
    arrays, singles = [], []
    for name, lists in corpus.arrays.items():
        if lists and corpus.multisv and corpus.release:
            files = (corpus.multisv / path for path in (lists.trials, *lists.enrol, *lists.test))
            run("local/multisv", corpus.release, *files, data / name)
            arrays.append(TrialSet(name, data / name, data / name / "trials"))
    for part in corpus.challenge_sets:
        if corpus.challenge:
            run("local/voices2019", corpus.challenge, part, folder := data / f"challenge-{part}")
            singles.append(TrialSet(folder.name, folder, folder / "trials"))
    if corpus.sitw:
        run("local/sitw", corpus.sitw / "eval", sitw := data / "sitw-eval")
        singles.append(TrialSet("sitw-eval-core-core", sitw, sitw / "trials-core-core", sitw / "enrolments-core"))
    if corpus.release:  # For MSE training and the probes, which must meet no evaluation speaker or room.
        rooms, count = ",".join(corpus.recorded_rooms), corpus.recorded_arrays
        run("local/voices", corpus.release, data / "release", subset="train", rooms=rooms, arrays=count)
        tested = [each.data for each in arrays + singles if each.name not in (conf.study.trials, "challenge-dev")]
        run(
            "filter-data",
            data / "release",
            data / "recorded",
            speakers=[each / "spk2utt" for each in tested],
            exclude=True,
        )
    systems = FarFieldWiring(run, conf, data / "train", arrays, singles, data / "recorded" if corpus.release else None)
    systems.check()

    run.stage(2, "pack and augment the audio")
    systems.pack()

    run.stage(3, "make features")
    systems.make_features()

    run.stage(4, "train the extractors")
    systems.train_extractors()

    run.stage(5, "extract embeddings")
    systems.extract()

    run.stage(6, "train UAI and the back ends")
    systems.train_backends()

    run.stage(7, "score single channels, and study the microphones")
    systems.score()

    run.stage(8, "train the mask networks")
    systems.train_masks()

    run.stage(9, "beamform and score the arrays")
    systems.beamform()

    run.stage(10, "probe the embeddings")
    systems.probe()

    run.stage(11, "report")
    systems.report()


if __name__ == "__main__":
    run_recipe(stages)
