#!/usr/bin/env python3
from typing import Annotated, Literal

from pydantic import Field

from sv.errors import UserError
from sv.runner.acoustic import AcousticExperiment, AcousticWiring
from sv.runner.recipe import Recipe, run_recipe
from sv.runner.wiring import TrialSet
from sv.settings import Many, Place, Settings

Conditions = Many[Annotated[int, Field(ge=1, le=9)]]


class Corpus(Settings):
    sre10: Place
    protocols: Many[Literal["coreext", "core"]]
    conditions: Conditions
    by_gender: Conditions
    speaker_list: Place
    sre: dict[Literal["sre2004", "sre2005", "sre2006", "sre2008"], Many[Place] | None]
    switchboard: dict[Literal["phase2", "phase3", "cellular1", "cellular2"], Place | None]
    fisher: Many[Place]
    lexicon: Place | None


class Conf(AcousticExperiment):
    corpus: Corpus


def stages(run: Recipe, conf: Conf) -> None:
    """Train i-vectors on GMMs, senones and bottleneck features, and evaluate them on NIST SRE 2010."""
    corpus, data = conf.corpus, run.work / "data"

    run.stage(1, "prepare and check the data")
    trial_sets, sources = [], []
    for protocol in corpus.protocols:
        test = data / f"sre10-{protocol}"
        run("local/sre10", corpus.sre10, test, protocol=protocol)
        names = [f"c{number}" for number in corpus.conditions]
        names += [f"c{number}-{gender}" for number in corpus.by_gender for gender in ("female", "male")]
        trial_sets += [
            TrialSet(f"{protocol}-{name}", test, test / f"trials-{name}", test / "enrolments") for name in names
        ]
    for year, roots in corpus.sre.items():
        if roots:
            sources.append(data / year)
            run("local/sre", corpus.speaker_list, year, *roots, sources[-1])
    for release, root in corpus.switchboard.items():
        if root:
            sources.append(data / f"switchboard-{release}")
            run("local/switchboard", release, root, sources[-1])
    if not (sources and trial_sets):
        raise UserError("set some of corpus.sre or corpus.switchboard, a protocol and a condition")
    run("combine-data", *sources, data / "all")
    # Some people took part in several evaluations.
    tested = [data / f"sre10-{protocol}/spk2utt" for protocol in corpus.protocols]
    run("filter-data", data / "all", data / "train", speakers=tested, exclude=True)
    if conf.needs_transcripts:
        run("local/fisher", *corpus.fisher, data / "fisher")
    systems = AcousticWiring(run, conf, data / "train", trial_sets, data / "fisher", corpus.lexicon)
    systems.check()

    run.stage(2, "pack and augment the audio")
    systems.pack()

    run.stage(3, "make features")
    systems.make_features()

    run.stage(4, "align the transcripts and tie senones")
    systems.align()

    run.stage(5, "train fMLLR and the senone networks")
    systems.train_acoustic_models()

    run.stage(6, "compute adapted features and posteriors")
    systems.apply_acoustic_models()

    run.stage(7, "train the extractors")
    systems.train_extractors()

    run.stage(8, "extract embeddings")
    systems.extract()

    run.stage(9, "train the back ends")
    systems.train_backends()

    run.stage(10, "score")
    systems.score()

    run.stage(11, "evaluate and report")
    systems.report()


if __name__ == "__main__":
    run_recipe(stages)
