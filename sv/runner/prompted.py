"""The stages of text-dependent recipes, on a background, a development and an evaluation set."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sv.runner.planner import Planner, TrialSet
from sv.runner.prompted_systems import BASELINE, EMBEDDING, PROMPT, PromptedExperiment
from sv.runner.recipe import Recipe
from sv.stages.adapted import GmmUbmSettings
from sv.stages.archives import Dropping
from sv.stages.checks import CheckSettings
from sv.stages.extraction import ExtractSettings
from sv.stages.features import FeatureSettings
from sv.stages.prompted import SETS, SPEAKER_TRIALS
from sv.stages.speech import SpeechSelectionSettings

BACKGROUND, DEV, EVAL = SETS


class PromptedWiring(Planner):
    """Each method plans the steps of one stage. `data` holds the three sets, each with its lists."""

    def __init__(self, run: Recipe, conf: PromptedExperiment, data: Path) -> None:
        super().__init__(run, conf.seed, conf.metrics)
        self.conf, self.data = conf, {name: data / name for name in SETS}
        self.features = dict(self.data)  # Each stage that adds to them says where they are now.
        self.ubm, self.hmm = self.work / "models/ubm", self.work / "models/hmm"
        self.checked: list[str] = []  # the systems that judge the words

    def check(self) -> None:
        settings = CheckSettings(sample_frequency=self.conf.features.sample_frequency, **dict(self.conf.audio))
        checks = [(DEV, EVAL, name) for name in self._trial_sets()]
        checks += [(BACKGROUND, name, "impostor-correct") for name in (DEV, EVAL)]
        for first, second, name in checks:
            data, summary = self.data[second], self.work / "checks" / f"{first}-{second}-{name}"
            paths = self.data[first], data, data / f"trials-{name}", summary
            self.run("check-trials", *paths, enrolments=data / "enrolments", settings=settings)

    def make_features(self) -> None:
        for name in SETS:
            self.features[name] = self.work / "features" / name
            values = dict(self.conf.features.without_dither()) | dict(self.conf.audio) | self._dropping(name)
            self.run("make-features", self.data[name], self.features[name], settings=FeatureSettings(**values))

    def train_ubm(self) -> None:
        self.run("train-ubm", self.features[BACKGROUND], self.ubm, settings=self._seeded(self.conf.ubm))

    def align(self) -> None:
        if self.conf.hmm:
            self.run("train-word-hmm", self.features[BACKGROUND], self.ubm, self.hmm, settings=self.conf.hmm)
            for name in SETS:
                aligned, settings = self.work / "aligned" / name, Dropping(**self._dropping(name))
                self.run("align-words", self.hmm, self.features[name], aligned, settings=settings)
                self.features[name] = aligned

    def train_models(self) -> None:
        background = self.features[BACKGROUND]
        for name, system in self.conf.jfa_systems.items():
            codebook = self.hmm if system.local else self.ubm
            self.run("train-jfa", background, codebook, self._model(name), settings=self._seeded(system.jfa))
        if embedding := self.conf.embedding:
            model = embedding.model or self._model(EMBEDDING)
            if not embedding.model:
                self.run("train-ivectors", background, model, ubm=self.ubm, settings=self._seeded(embedding.ivectors))
            speech = SpeechSelectionSettings.for_recipe(self.conf.speech_detector)
            for name in SETS:
                settings = ExtractSettings(**dict(self.conf.audio), **dict(speech), **self._dropping(name))
                self.run("extract", model, self.features[name], self._embeddings(name), settings=settings)

    def train_backends(self) -> None:
        for name, system in self.conf.jfa_systems.items():
            model, backend = self._model(name), self._backend(name)
            self.run("train-joint-density", model, *self._set(BACKGROUND), backend, settings=system.backend)
            if system.components:
                weighted = self._backend(f"{name}-components")
                self.run("weigh-components", model, backend, *self._set(DEV), weighted, settings=system.components)
        if embedding := self.conf.embedding:
            self.run(
                "train-backend", self._embeddings(BACKGROUND), self._backend(EMBEDDING), settings=embedding.backend
            )

    def score(self) -> None:
        conf, cohort = self.conf, self._set(BACKGROUND)
        for name in (DEV, EVAL):
            lists = self.data[name]
            if conf.gmm_ubm:
                paths = [self.ubm, *self._set(name), self._scores(BASELINE, name)]
                settings = GmmUbmSettings(**dict(conf.gmm_ubm), **dict(conf.cohort))
                self.run("score-gmm-ubm", *paths, cohort=cohort, settings=settings)
            for system, model in conf.backends.items():
                paths = [self._model(model), self._backend(system), *self._set(name), self._scores(system, name)]
                self.run("score-jfa", *paths, cohort=cohort, settings=conf.cohort)
            if conf.embedding:
                index, others = (self._embeddings(part) / "embeddings.scp" for part in (name, BACKGROUND))
                self.run(
                    "score",
                    *(lists / "trials", index, index, self._scores(EMBEDDING, name)),
                    backend=self._backend(EMBEDDING),
                    cohort=others,
                    enrolments=lists / "enrolments",
                    settings=conf.embedding.normalise,
                )
            if conf.hmm:
                self.run("score-prompts", lists / "trials", self.features[name], self._scores("prompt-raw", name))

    def fuse(self) -> None:
        for name, inputs in self.conf.active_fusions.items():
            self._calibrate(name, inputs, SPEAKER_TRIALS)
        if self.conf.hmm:
            self._calibrate(PROMPT, ["prompt-raw"], "trials-target-wrong")
            self.checked.append(PROMPT)
            for fusion in list(self.conf.active_fusions)[:1]:
                self.checked.append(f"{fusion}+{PROMPT}")
                for name in (DEV, EVAL):
                    self.run("require-all", *(self._scores(system, name) for system in (fusion, *self.checked)))

    def report(self) -> None:
        evaluations, data = [], self.data[EVAL]
        for trials in self._trial_sets():
            trial_set = TrialSet(trials, data, data / f"trials-{trials}", data / "enrolments")
            for system in self._systems(wrong_words="wrong" in trials):
                evaluations.append(self._evaluate(system, trial_set, self._scores(system, EVAL)))
        self.run("report", *evaluations, self.work / "results.json", self.work / "report.html", note=self.conf.note)

    def _calibrate(self, name: str, inputs: Sequence[str], trials: str) -> None:
        """Fitted on the development speakers only."""
        model, scores = self._backend(name), [self._scores(system, DEV) for system in inputs]
        self.run("train-calibration", self.data[DEV] / trials, *scores, model, settings=self.conf.calibration)
        for part in (DEV, EVAL):
            self.run("apply-calibration", model, *(self._scores(system, part) for system in (*inputs, name)))

    def _systems(self, wrong_words: bool) -> list[str]:
        """Against wrong prompts, one system without the prompt check is enough to show what it adds."""
        speakers = [*self.conf.single_systems, *self.conf.active_fusions]
        if wrong_words and self.checked:
            return [*list(self.conf.active_fusions)[:1], *self.checked]
        return speakers + self.checked[1:]

    def _trial_sets(self) -> Iterator[str]:
        for kind in self.conf.trial_types:
            yield from (kind, *(f"{kind}-{gender}" for gender in self.conf.genders))

    def _set(self, name: str) -> list[Path]:
        return [self.features[name], self.data[name]]

    def _dropping(self, name: str) -> dict[str, float]:
        return {"max_dropped": self.conf.max_dropped if name == BACKGROUND else 0}

    def _embeddings(self, name: str) -> Path:
        return self.work / "embeddings" / name

    def _scores(self, system: str, name: str) -> Path:
        return self.work / "scores" / system / name
