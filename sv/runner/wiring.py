"""The stages that embedding recipes share, from data dirs to the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sv.methods.backends.adaptation import Adaptation
from sv.methods.backends.backend import find_scorer
from sv.methods.backends.pairwise import Quadratic
from sv.methods.backends.protocol import BackendSettings
from sv.methods.calibration import CalibrationSettings
from sv.runner.extractors import COPIES, SIMULATED, TARGET, TRAIN, ExtractorWiring
from sv.runner.planner import TrialSet
from sv.runner.systems import System
from sv.stages.calibration import TrainCalibrationSettings
from sv.stages.packed_model import Packing
from sv.stages.scoring import QualitySettings
from sv.stages.simulation import CONDITION_TRIALS, ENROLLMENTS, SESSIONS

__all__ = ["COPIES", "TRAIN", "TrialSet", "Wiring"]


class Wiring(ExtractorWiring):
    """Each method plans the steps of one stage. The first trial set is the main one."""

    def train_backends(self) -> None:
        systems = self.conf.active_systems
        for name, system in systems.items():
            parts = self._training(system.extractor)[: 1 + system.augment_backend]
            sources, out = [self._vectors(system, part) for part in parts], self._backend(name)
            target, plain = self._embeddings(system.extractor, TARGET), self.work / "unadapted" / name
            if system.adapt == "coral":
                self.run("apply-coral", *sources, target, self._embeddings(system.extractor, f"{parts[-1]}.coral"))
                sources = [self._embeddings(system.extractor, f"{parts[-1]}.coral")]
            if not system.learns_from_training:
                self._train_backend([target], out, system.backend)
            elif system.adapt == "mean" or system.adapt == "plda":
                self._train_backend(sources, plain, system.backend)
                self.run("adapt-backend", plain, target, out, settings=Adaptation(method=system.adapt))
            else:
                self._train_backend(sources, out, system.backend)
        for system in systems.values():
            if system.has_cohort:
                self._cohort(system)

    def score(self) -> None:
        for trial_set in (*self.trial_sets, *self.blind):
            for name in (*self.conf.active_systems, *self.conf.active_fusions):
                scores = self._scores(name, trial_set)
                if trial_set in self.blind:
                    self.run("make-submission", scores, self.work / "submissions" / name / f"{trial_set.name}.txt")

    def report(self, note: str = "") -> None:
        evaluations = [
            self._evaluate(name, trial_set, self.work / "scores" / name / trial_set.name)
            for trial_set in self.trial_sets
            for name in (*self.conf.active_systems, *self.conf.active_fusions)
        ]
        if evaluations:
            models = list(map(self._model, self.conf.trained_networks))
            outputs = self.work / "results.json", self.work / "report.html"
            self.run("report", *evaluations, *outputs, models=models, note=f"{note} {self.conf.note}".strip())
        self._pack_models()

    def _train_backend(self, sources: Sequence[Path], out: Path, settings: BackendSettings) -> None:
        if issubclass(find_scorer(settings.scorer), Quadratic):
            settings = settings.model_copy(update={"pairs": self._seeded(settings.pairs)})
            self.run("train-pairwise", *sources, out, spk2gender=self.train, settings=settings)
        else:
            self.run("train-backend", *sources, out, settings=settings)

    def _pack_models(self) -> None:
        for name, system in self.conf.active_systems.items():
            if self._stands_alone(name):
                hardware = self.conf.all_extractors[system.extractor].training.model_dump(include={"precision"})
                detector = {"speech_detector": self._get_speech_detector(system.extractor)}
                self.run(
                    "pack-model",
                    *(self._model(system.extractor), self.work / "verifiers" / name),
                    backend=self._backend(name),
                    cohort=self._cohort(system) if system.has_cohort else None,
                    calibration=self.work / "calibrations" / name if system.calibrate != "none" else None,
                    settings=Packing.parse(dict(system.normalise or {"norm": "none"}) | hardware | detector),
                )

    def _stands_alone(self, system: str) -> bool:
        """Whether its extractor and back end are all that it needs to score audio."""
        return True

    def _vectors(self, system: System, part: str) -> Path:
        """The embeddings that a system's back end reads."""
        return self._embeddings(system.extractor, part)

    def _cohort(self, system: System) -> Path:
        """Plans it if it is not planned yet, as the methods below do too."""
        own = system.cohort == "training"
        speech = self._vectors(system, self._training(system.extractor)[0] if own else TARGET)
        out = speech.with_name("cohort" if own else "target-cohort")
        self.run("average-speakers", speech, out, utt2spk=None if own else self._pseudo_labels(system.extractor))
        return out / "embeddings.scp"

    def _scores(self, name: str, trial_set: TrialSet) -> Path:
        """The final scores of a system or a fusion."""
        out, fusion = self.work / "scores" / name / trial_set.name, self.conf.active_fusions.get(name)
        if fusion and fusion.method == "average":
            self.run("average-scores", *self._inputs(name, trial_set), out)
        elif fusion or self.conf.active_systems[name].calibrate != "none":
            calibration, inputs = self._plan_calibration(name), self._inputs(name, trial_set)
            self.run("apply-calibration", calibration, *inputs, out, **self._plan_calibration_options(name, trial_set))
        else:
            self._score(name, trial_set, out)
        return out

    def _plan_calibration(self, name: str) -> Path:
        output_directory, data = self.work / "calibrations" / name, self.data[SIMULATED]
        settings = dict(self.conf.calibration.only(CalibrationSettings))
        trial_set, sessions = TrialSet(SIMULATED, data, data / "trials"), None
        if self._uses_conditions(name):
            trial_set = TrialSet(f"{SIMULATED}.conditions", data, data / CONDITION_TRIALS, data / ENROLLMENTS)
            settings["speech_detector"] = self._get_speech_detector(self.conf.active_systems[name].extractor)
            sessions = data / SESSIONS
        self.run(
            "train-calibration",
            *(trial_set.trials, *self._inputs(name, trial_set), output_directory),
            **self._plan_calibration_options(name, trial_set),
            utt2session=sessions,
            settings=TrainCalibrationSettings(**settings),
        )
        return output_directory

    def _plan_calibration_options(self, name: str, trial_set: TrialSet) -> dict[str, Any]:
        """Return the options that train-calibration and apply-calibration share."""
        options = {"quality": self._quality(name, trial_set)}
        if self._uses_conditions(name):
            options["conditions"] = self._embeddings(self.conf.active_systems[name].extractor, trial_set.data.name)
            options["enrolments"] = trial_set.enrolments
        return options

    def _uses_conditions(self, name: str) -> bool:
        """Whether the calibration depends on the recording conditions, as that of every packed system does."""
        return name in self.conf.active_systems and self._stands_alone(name)

    def _inputs(self, name: str, trial_set: TrialSet) -> Sequence[Path]:
        """The scores that a fusion or a calibration combines."""
        if fusion := self.conf.active_fusions.get(name):
            return [self._scores(member, trial_set) for member in fusion.systems]
        return [self._score(name, trial_set, self.work / "uncalibrated" / name / trial_set.name)]

    def _score(self, name: str, trial_set: TrialSet, out: Path) -> Path:
        system = self.conf.active_systems[name]
        index = self._vectors(system, trial_set.data.name) / "embeddings.scp"
        self.run(
            "score",
            *(trial_set.trials, index, index, out),
            backend=self._backend(name),
            cohort=self._cohort(system) if system.normalise else None,
            enrolments=trial_set.enrolments,
            settings=system.normalise,
        )
        return out

    def _quality(self, name: str, trial_set: TrialSet) -> Path | None:
        system, out = self.conf.active_systems.get(name), self.work / "quality" / name / trial_set.name
        if not (system and system.calibrate == "quality"):
            return None
        embeddings = self._embeddings(system.extractor, trial_set.data.name)
        self.run(
            "measure-quality",
            *(trial_set.trials, embeddings, embeddings, self._cohort(system), out),
            backend=self._backend(name),
            enrolments=trial_set.enrolments,
            settings=QualitySettings(top=system.normalise.top) if system.normalise else None,
        )
        return out
