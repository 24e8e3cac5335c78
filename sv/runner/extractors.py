"""The stages that lead from data dirs to embeddings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sv.errors import UserError
from sv.methods.clustering import Clustering
from sv.methods.features.settings import FrontEnd
from sv.methods.networks.settings import KINDS, Extractor, Tuning
from sv.runner.planner import Planner, TrialSet
from sv.runner.recipe import Recipe
from sv.runner.systems import Experiment, Ivectors, Pretrained, Tuned
from sv.stages.augment import CopySettings
from sv.stages.checks import CheckSettings, Setup
from sv.stages.data import HoldOut, Sampling
from sv.stages.extraction import ExtractSettings
from sv.stages.features import FeatureSettings
from sv.stages.packing import PackSettings, Rate, RoomSettings
from sv.stages.simulation import Simulation, SimulationSettings
from sv.stages.speech import SpeechDetectorName, SpeechSelectionSettings

# The packs. REST is the training set without the speakers HELD_OUT for calibration.
TRAIN, REST, HELD_OUT = "train", "train-rest", "train-held-out"
COPIES, REST_COPIES, SIMULATED = "train-copies", "train-rest-copies", "simulated-trials"
TARGET, LABELLED = "target-unlabelled", "target-labelled"
PACKS = (TRAIN, COPIES, REST, REST_COPIES, HELD_OUT, TARGET, LABELLED, SIMULATED)


class ExtractorWiring(Planner):
    """Each method plans the steps of one stage.

    `blind` trials have no labels. `target` and `labelled` are data dirs that stand in for `conf.target`'s folders.
    """

    def __init__(
        self,
        run: Recipe,
        conf: Experiment,
        train: Path,
        trial_sets: Sequence[TrialSet],
        *,
        blind: Sequence[TrialSet] = (),
        target: Path | None = None,
        labelled: Path | None = None,
    ) -> None:
        super().__init__(run, conf.seed, conf.metrics)
        self.conf, self.train, self.trial_sets = conf, train, trial_sets
        self.blind, self.target, self.labelled = blind, target, labelled
        self.tests = {trial_set.data.name: trial_set.data for trial_set in (*trial_sets, *blind)}
        self.data = self.tests | {part: self._audio(part) for part in PACKS}
        self.sounds: dict[str, Path] = {}
        if taken := self.tests.keys() & PACKS:
            raise UserError(f"the name {taken.pop()} is taken; give that evaluation data dir another")

    def check(self) -> None:
        conf = self.conf
        if not (self.trial_sets or self.blind):
            raise UserError("there are no trials to evaluate on")
        sounds = [folder for folders in conf.sounds.folders().values() for folder in folders]
        for name, extractor in conf.needed_extractors.items():
            root, int8 = conf.root(name), name in conf.int8
            tried = root.network if isinstance(root, Extractor) and (int8 or root.network.kind not in KINDS) else None
            setup = Setup(features=root.features, device=extractor.training.device, network=tried, int8=int8)
            self.run("check-setup", self.work / "checks/setup" / name, sounds=sounds, settings=setup)
            sounds = []
            if isinstance(extractor, Pretrained):
                folder = Path(extractor.model).expanduser()
                self.run("import-model", folder if folder.exists() else extractor.model, self._model(name))
        self.target = self._prepare(conf.target.audio, "local/unlabelled", TARGET) or self.target
        self.labelled = self._prepare(conf.target.labelled, "make-data", LABELLED) or self.labelled
        if conf.needs_target and not self.target:
            raise UserError("adaptation needs unlabelled speech from the new domain; set target.audio")
        settings = CheckSettings(sample_frequency=conf.rate, **dict(conf.audio))
        for name, data, trials, enrolments in self.trial_sets:
            summary = self.work / "checks/trials" / name
            self.run("check-trials", self.train, data, trials, summary, enrolments=enrolments, settings=settings)
        for name, data in self.tests.items():
            unchecked = self.train if any(data == each.data for each in self.blind) else None
            for part, seen in ((TRAIN, unchecked), (TARGET, self.target), (LABELLED, self.labelled)):
                if seen:
                    self.run("check-data", seen, data, self.work / "checks" / part / name, settings=settings)

    def pack(self) -> None:
        conf = self.conf
        settings = PackSettings(sample_frequency=conf.rate, max_dropped=conf.max_dropped, **dict(conf.audio))
        train = self.train
        if conf.utterances_per_speaker:
            sampling, train = (
                Sampling(count=conf.utterances_per_speaker, seed=conf.seed),
                self.work / "data/train-sample",
            )
            self.run("sample-data", self.train, train, settings=sampling)
        self.run("pack-audio", train, self._audio(TRAIN), settings=settings)
        if self.target and conf.needs_target:
            self.run("pack-audio", self.target, self._audio(TARGET), settings=settings)
        if self.labelled and conf.calibrated_extractors:
            self.run("pack-audio", self.labelled, self._audio(LABELLED), settings=settings)
        elif conf.calibrated_extractors:
            for name in conf.pretrained.keys() & conf.lineage(conf.calibrated_extractors):
                self.run.say(
                    f"calibration is sound only if {name} has not seen the training set; else set target.labelled"
                )
            split = HoldOut(share=conf.calibration.held_out, seed=conf.seed)
            self.run("hold-out", *map(self._audio, (TRAIN, REST, HELD_OUT)), settings=split)
        copied = dict.fromkeys(self._training(name) for name in conf.active_extractors if self._needs_copies(name))
        if (
            copied
            or conf.calibrated_extractors
            or any(each.augment.probability for each in conf.trained_networks.values())
        ):
            self._pack_sounds()
        for parts in copied:
            copying = CopySettings(sample_frequency=conf.rate, seed=conf.seed, **dict(conf.copies))
            self.run("augment-data", *map(self._audio, parts), settings=copying, **self.sounds)
        if conf.calibrated_extractors:
            paths = self._audio(LABELLED if self.labelled else HELD_OUT), self._audio(SIMULATED)
            screens = [conf.root(name).features.without_dither() for name in dict.fromkeys(conf.calibrated_extractors)]
            chosen = dict(conf.calibration.only(Simulation), screens=[each for each in screens if each.vad != "none"])
            if all(system.calibrate == "none" for system in conf.active_systems.values()):
                chosen["condition_copies"] = 0  # A fusion ignores the conditions.
            simulation = SimulationSettings(sample_frequency=conf.rate, speech_detector=conf.speech_detector, **chosen)
            self.run("simulate-trials", *paths, settings=self._seeded(simulation), **self.sounds)

    def make_features(self) -> None:
        for name in self.conf.active_extractors:
            for part in self._parts(name):
                self._frames(name, part)
            for part in self._get_ivector_training_parts(name):
                self._plan_training_features(name, part)

    def train_extractors(self) -> None:
        for name, extractor in self.conf.needed_extractors.items():
            if isinstance(extractor, Ivectors):
                self._train_ivectors(name, extractor)
            elif isinstance(extractor, Tuned):
                self._fine_tune(name, extractor)
            elif isinstance(extractor, Extractor):
                sounds = self.sounds if extractor.augment.probability else {}
                paths = self._audio(self._training(name)[0]), self._model(name)
                self.run("train-extractor", *paths, settings=self._seeded(extractor), **sounds)

    def extract(self) -> None:
        for name in self.conf.active_extractors:
            for part in self._parts(name):
                self._extract(name, part)

    def _prepare(self, source: Path | None, scanner: str, name: str) -> Path | None:
        """A Kaldi data dir is copied, and a folder of audio is scanned."""
        if source:
            self.run("filter-data" if (source / "wav.scp").exists() else scanner, source, self.work / "data" / name)
        return source and self.work / "data" / name

    def _pack_sounds(self) -> None:
        conf = self.conf
        for kind, folders in conf.sounds.folders().items():
            if folders:
                self.sounds[kind] = self._audio(kind)
                self.run("pack-sounds", *folders, self._audio(kind), settings=Rate(sample_frequency=conf.rate))
        self.sounds.setdefault("babble", self._audio(TRAIN))
        if "rooms" not in self.sounds:
            self.sounds["rooms"] = self._audio("rooms")
            rooms = RoomSettings(sample_frequency=conf.rate, count=conf.sounds.simulated_rooms, seed=conf.seed)
            self.run("simulate-rooms", self._audio("rooms"), settings=rooms)

    def _train_ivectors(self, name: str, extractor: Ivectors) -> None:
        parts = self._get_ivector_training_parts(name)
        frames, ubm = [self._plan_training_features(name, part) for part in parts], None
        if not (posteriors := [path for part in parts if (path := self._posteriors(name, part))]):
            ubm = self._model(f"{name}.ubm")
            self.run("train-ubm", *frames, ubm, settings=self._seeded(extractor.ubm))
        settings = self._seeded(extractor.training)
        self.run("train-ivectors", *frames, self._model(name), ubm=ubm, posteriors=posteriors, settings=settings)

    def _fine_tune(self, name: str, tuned: Tuned) -> None:
        self.run(
            "fine-tune",
            *(self._model(tuned.start), self._audio(self._training(name)[0]), self._model(name)),
            target=self._audio(TARGET) if tuned.target.kind != "none" else None,
            labels=tuned.labeller and self._pseudo_labels(tuned.labeller),
            settings=self._seeded(tuned.only(Tuning)),
            **(self.sounds if tuned.augment.probability else {}),
        )

    def _pseudo_labels(self, extractor: str) -> Path:
        out, settings = self.work / "clusters" / extractor, self._seeded(self.conf.target.only(Clustering))
        self.run("cluster", self._extract(extractor, TARGET), out, settings=settings)
        return out

    def _extract(self, name: str, part: str) -> Path:
        settings = self.conf.all_extractors[name].training.model_dump(include={"device", "precision"})
        settings |= {"device": "cpu", "precision": "int8"} if name in self.conf.int8 else {}
        settings |= {"max_dropped": 0 if part in (*self.tests, SIMULATED) else self.conf.max_dropped}
        settings |= dict(SpeechSelectionSettings.for_recipe(self._get_speech_detector(name)))
        if part not in PACKS:
            settings |= dict(self.conf.audio)
        out = self._embeddings(name, part)
        paths = self._model(name), self._frames(name, part), out
        self.run("extract", *paths, posteriors=self._posteriors(name, part), settings=ExtractSettings(**settings))
        return out

    def _frames(self, extractor: str, part: str) -> Path:
        """What an extractor reads. As in Kaldi, features are stored for x-vectors and i-vectors. The other
        networks cost far more than their features, which would outweigh the audio on disk.
        """
        own = self.conf.all_extractors[extractor]
        if isinstance(own, Ivectors) or (isinstance(own, Extractor) and own.network.kind == "tdnn"):
            return self._features(own.features, part, self._get_speech_detector(extractor))
        return self.data[part]

    def _plan_training_features(self, extractor: str, part: str) -> Path:
        """Plan the features that an i-vector extractor trains on. Like a network, it trains without the detector."""
        return self._features(self.conf.ivectors[extractor].features, part)

    def _get_speech_detector(self, extractor: str) -> SpeechDetectorName:
        return self.conf.speech_detector

    def _posteriors(self, extractor: str, part: str) -> Path | None:
        """The senone posteriors that an extractor reads, if any."""
        return None

    def _front_ends(self) -> Mapping[str, FrontEnd]:
        return {name: self.conf.root(name).features for name in (*self.conf.extractors, *self.conf.ivectors)}

    def _features(self, front_end: FrontEnd, part: str, speech_detector: SpeechDetectorName = "none") -> Path:
        """Plans them if they are not planned yet. All users of a front end share the directory of the first."""
        owner = next(name for name, known in self._front_ends().items() if known == front_end)
        settings = dict(front_end.without_dither()) | dict(SpeechSelectionSettings.for_recipe(speech_detector))
        if part not in self.tests:
            settings["max_dropped"] = self.conf.max_dropped
        if part not in PACKS:
            settings |= dict(self.conf.audio)
        out = self.work / "features" / owner / part
        if speech_detector != "none" and self._needs_all_frames(front_end, part):
            out = out.with_name(f"{part}.{speech_detector}")
        self.run("make-features", self.data[part], out, settings=FeatureSettings(**settings))
        return out

    def _needs_all_frames(self, front_end: FrontEnd, part: str) -> bool:
        """Whether some step may read these features without the detector, so that both kinds are stored."""
        is_training_part = part in (TRAIN, COPIES, REST, REST_COPIES)
        return is_training_part and any(ivectors.features == front_end for ivectors in self.conf.ivectors.values())

    def _needs_copies(self, extractor: str) -> bool:
        systems, ivectors = self.conf.active_systems.values(), self.conf.ivectors.get(extractor)
        for_backend = any(system.augment_backend and system.extractor == extractor for system in systems)
        return for_backend or bool(ivectors and ivectors.augment)

    def _training(self, extractor: str) -> tuple[str, str]:
        """The packs that an extractor and its back ends may learn from: clean, and copies."""
        unseen = not self.labelled and extractor in self.conf.lineage(self.conf.calibrated_extractors)
        return (REST, REST_COPIES) if unseen else (TRAIN, COPIES)

    def _get_ivector_training_parts(self, extractor: str) -> Sequence[str]:
        if extractor not in self.conf.ivectors:
            return ()
        parts = self._training(extractor)
        return parts if self.conf.ivectors[extractor].augment else parts[:1]

    def _parts(self, extractor: str) -> list[str]:
        """The data dirs that an extractor embeds."""
        parts, systems = [*self.tests], [own for own in self.conf.active_systems.values() if own.extractor == extractor]
        if extractor in self.conf.ivectors or any(
            own.learns_from_training or own.has_training_cohort for own in systems
        ):
            parts += self._training(extractor)[: 1 + self._needs_copies(extractor)]
        if any(own.needs_target for own in systems):
            parts.append(TARGET)
        return [*parts, SIMULATED] if extractor in self.conf.calibrated_extractors else parts

    def _audio(self, name: str) -> Path:
        return self.work / "audio" / name

    def _embeddings(self, extractor: str, part: str) -> Path:
        return self.work / "embeddings" / extractor / part
