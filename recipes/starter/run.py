#!/usr/bin/env python3
from pathlib import Path

from sv.errors import UserError
from sv.runner.recipe import Recipe, run_recipe
from sv.runner.systems import Experiment
from sv.runner.wiring import TrialSet, Wiring
from sv.settings import Place, Settings
from sv.stages.data import HoldOut
from sv.stages.synthetic import SyntheticSettings
from sv.stages.trials import TrialSettings


class Corpus(Settings):
    train: Place | None = None
    eval: Place | None = None
    trials: Place | None = None
    enrolments: Place | None = None
    held_out: HoldOut = HoldOut()
    synthetic: SyntheticSettings = SyntheticSettings()


class Conf(Experiment):
    corpus: Corpus = Corpus()


def stages(run: Recipe, conf: Conf) -> None:
    """Train and evaluate x-vectors on any folders of speakers."""
    corpus, data, note = conf.corpus, run.work / "data", ""
    speech, trials = corpus.train, corpus.trials
    if (corpus.eval and not corpus.train) or (trials and not corpus.eval):
        raise UserError("corpus.trials needs corpus.eval, and corpus.eval needs corpus.train")

    run.stage(1, "prepare and check the data")
    if not speech:
        note = "No corpus was given, so these figures come from synthetic voices and say nothing of real speech."
        run.say(note)
        run("local/synthetic", run.work / "synthetic", settings=corpus.synthetic)
        speech = run.work / "synthetic/speech"
        sounds = {kind: [run.work / "synthetic" / kind] for kind in ("music", "noise")}
        conf = conf.model_copy(update={"sounds": conf.sounds.model_copy(update=sounds)})
    if corpus.eval:
        prepare(run, speech, data / "train")
        prepare(run, corpus.eval, data / "eval-all")
        if not trials and (corpus.eval / "trials").exists():
            trials = corpus.eval / "trials"
    else:
        prepare(run, speech, data / "all")
        run("hold-out", data / "all", data / "train", data / "eval-all", settings=corpus.held_out)
    if trials:
        run("filter-data", data / "eval-all", data / "eval", trials=trials, enrolments=corpus.enrolments)
    else:
        trials = data / "trials"
        run("screen-data", data / "eval-all", data / "eval", settings=conf.screening())
        run("make-trials", data / "eval", trials, settings=TrialSettings(seed=conf.seed))
    systems = Wiring(run, conf, data / "train", [TrialSet("eval", data / "eval", trials, corpus.enrolments)])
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

    run.stage(7, "score")
    systems.score()

    run.stage(8, "evaluate and report")
    systems.report(note)


def prepare(run: Recipe, source: Path, data_dir: Path) -> None:
    """A Kaldi data dir is copied; a folder of speakers is scanned."""
    run("filter-data" if (source / "wav.scp").exists() else "make-data", source, data_dir)


if __name__ == "__main__":
    run_recipe(stages)
