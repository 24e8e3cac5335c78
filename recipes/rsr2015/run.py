#!/usr/bin/env python3
from pydantic import Field

from sv.errors import UserError
from sv.runner.prompted import PromptedWiring
from sv.runner.prompted_systems import PromptedExperiment
from sv.runner.recipe import Recipe, run_recipe
from sv.settings import Place, Settings
from sv.stages.prompted import SETS, SplitSettings


class Corpus(Settings):
    rsr2015: Place
    part: int = Field(ge=1, le=3)
    data: Place | None
    split: SplitSettings = SplitSettings()


class Conf(PromptedExperiment):
    corpus: Corpus


def stages(run: Recipe, conf: Conf) -> None:
    """Verify speakers on prompted digits, with a tied-mixture HMM, JFA and joint-density back ends."""
    corpus, data = conf.corpus, run.work / "data"
    if conf.hmm and corpus.part < 3 and not corpus.data:
        raise UserError("parts 1 and 2 have pass-phrases and no prompts; add --conf phrases")

    run.stage(1, "prepare and check the data")
    for name in SETS:
        if corpus.data:
            run("local/prompted", corpus.data, name, data / name, settings=corpus.split)
        else:
            run("local/rsr2015", corpus.rsr2015, name, data / name, part=corpus.part)
    systems = PromptedWiring(run, conf, data)
    systems.check()

    run.stage(2, "make features")
    systems.make_features()

    run.stage(3, "train the UBM")
    systems.train_ubm()

    run.stage(4, "train the HMM and align the prompts")
    systems.align()

    run.stage(5, "train JFA and the embeddings")
    systems.train_models()

    run.stage(6, "train the back ends")
    systems.train_backends()

    run.stage(7, "score")
    systems.score()

    run.stage(8, "fuse, and check the prompts")
    systems.fuse()

    run.stage(9, "evaluate and report")
    systems.report()


if __name__ == "__main__":
    run_recipe(stages)
