"""What the wirings of all recipes share: where things go, seeds, and evaluating scores."""

from pathlib import Path
from typing import NamedTuple

from sv.runner.recipe import Recipe
from sv.settings import S
from sv.stages.evaluation import EvaluationSettings, Metrics


class TrialSet(NamedTuple):
    name: str
    data: Path  # the data dir of both sides
    trials: Path
    enrolments: Path | None = None  # like spk2utt, if the trials name models and not utterances


class Planner:
    def __init__(self, run: Recipe, seed: int, metrics: Metrics) -> None:
        self.run, self.work, self.seed, self.metrics = run, run.work, seed, metrics

    def _evaluate(self, system: str, trial_set: TrialSet, scores: Path) -> Path:
        self.run(
            "evaluate",
            *(trial_set.trials, scores),
            utt2spk=trial_set.data / "utt2spk",
            enrolments=trial_set.enrolments,
            save=self._result(system, trial_set),
            settings=EvaluationSettings(system=system, trials=trial_set.name, **dict(self.metrics)),
        )
        return self._result(system, trial_set)

    def _result(self, system: str, trial_set: TrialSet) -> Path:
        return self.work / "metrics" / system / f"{trial_set.name}.json"

    def _seeded(self, settings: S) -> S:
        return settings.model_copy(update={"seed": dict(settings)["seed"] + self.seed})

    def _model(self, name: str) -> Path:
        return self.work / "models" / name

    def _backend(self, name: str) -> Path:
        return self.work / "backends" / name
