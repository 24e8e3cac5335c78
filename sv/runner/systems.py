"""The settings of the recipes that compare embedding systems."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from sv.errors import suggest
from sv.files.config import merge
from sv.files.utterances import AudioOptions
from sv.methods.backends.protocol import BackendSettings
from sv.methods.backends.scoring import Normalisation
from sv.methods.calibration import CalibrationSettings
from sv.methods.clustering import Clustering
from sv.methods.features.settings import FrontEnd
from sv.methods.mixtures.settings import IvectorSettings, UbmSettings
from sv.methods.networks.settings import Device, Extractor, Hardware, Tuning
from sv.settings import Many, Place, Settings, Share
from sv.stages.augment import Copying
from sv.stages.evaluation import Metrics
from sv.stages.features import ScreeningSettings
from sv.stages.simulation import Simulation
from sv.stages.speech import SpeechDetectorSettings

Name = Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$")]  # It names files too.


class Sounds(Settings):
    """Folders of recordings for augmentation. Without any, babble is made from the training speech,
    rooms are simulated, and music and noise are left out.
    """

    musan: Place | None = None
    rirs_noises: Place | None = None
    babble: Many[Place] = Field([])
    music: Many[Place] = Field([])
    noise: Many[Place] = Field([])
    rooms: Many[Place] = Field([])
    simulated_rooms: PositiveInt = 500

    def folders(self) -> dict[str, list[Path]]:
        found = {"babble": self.babble, "music": self.music, "noise": self.noise, "rooms": self.rooms}
        if self.musan:
            for kind, name in (("babble", "speech"), ("music", "music"), ("noise", "noise")):
                found[kind] = [*found[kind], self.musan / name]
        if self.rirs_noises:
            found["rooms"] = [
                *self.rooms,
                *(self.rirs_noises / f"simulated_rirs/{size}room" for size in ("small", "medium")),
            ]
        return found


class Ivectors(Settings):
    """An i-vector extractor on a GMM, and how to train it."""

    features: FrontEnd
    ubm: UbmSettings = UbmSettings()
    training: IvectorSettings = IvectorSettings()
    augment: bool = Field(False, description="train on the stored copies too")


class Pretrained(Settings):
    model: str = Field(description="a name from sv models, or any source of sv import-model")
    sample_frequency: int = Field(16000, ge=1000, le=384000, description="the model's; audio is packed at this rate")
    device: Device = "auto"

    @property
    def features(self) -> FrontEnd:
        """For checking audio before the model's own front end is known."""
        return FrontEnd(kind="fbank", sample_frequency=self.sample_frequency)

    @property
    def training(self) -> Hardware:
        return Hardware(device=self.device)


class Tuned(Tuning):
    start: Name
    labels: Name | None = Field(None, description="tcl, ocl: the extractor whose clusters are used; null is `start`")

    @property
    def labeller(self) -> str | None:
        return (self.labels or self.start) if self.target.kind in ("tcl", "ocl") else None


class Target(Clustering):
    """A new domain. Each is a folder of audio or a data dir."""

    audio: Place | None = Field(None, description="unlabelled, to adapt to")
    labelled: Place | None = Field(None, description="by speaker, to calibrate on")


class Calibrating(CalibrationSettings, Simulation):
    held_out: float = Field(0.1, gt=0, lt=1, description="share of the training speakers, without target.labelled")


class System(Settings):
    extractor: Name  # of `extractors`, `ivectors`, `pretrained` or `tuned`
    backend: BackendSettings = BackendSettings()
    augment_backend: bool = Field(True, description="train the back end on the stored copies too")
    normalise: Normalisation | None = Field(None, description="against the cohort")
    cohort: Literal["training", "target"] = Field("training", description="means of speakers, or of pseudo-speakers")
    adapt: Literal["none", "mean", "plda", "coral"] = Field("none", description="the back end, to the target")
    calibrate: Literal["none", "score", "quality"] = "none"

    @property
    def needs_target(self) -> bool:
        return self.adapt != "none" or (self.has_cohort and self.cohort == "target")

    @property
    def has_cohort(self) -> bool:
        return bool(self.normalise) or self.calibrate == "quality"

    @property
    def has_training_cohort(self) -> bool:
        return self.has_cohort and self.cohort == "training"

    @property
    def learns_from_training(self) -> bool:
        """A plain cosine back end is only a mean, which adaptation replaces."""
        return not (self.adapt == "mean" and self.backend.scorer == "cosine" and not self.backend.lda_dim)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.adapt in ("mean", "plda") and not self.backend.centre:
            raise ValueError(f"adapt={self.adapt} needs backend.centre")
        if self.adapt == "plda" and self.backend.scorer != "plda":
            raise ValueError("adapt=plda needs backend.scorer=plda")
        return self


class Fusion(Settings):
    systems: list[Name] = Field(min_length=2)
    method: Literal["average", "logistic"] = "logistic"


AnyExtractor = Extractor | Ivectors | Pretrained | Tuned


class Experiment(SpeechDetectorSettings):
    audio: AudioOptions = AudioOptions()
    max_dropped: Share = Field(0.05, description="share of the training utterances that may be unusable")
    utterances_per_speaker: PositiveInt | None = Field(None, description="use only a sample of the training set")
    sounds: Sounds = Sounds()
    copies: Copying = Copying()
    target: Target = Target()
    features: Mapping[str, Any] = Field({}, description="override those of all `extractors` and `ivectors`")
    extractors: Mapping[Name, Extractor] = Field({})
    ivectors: Mapping[Name, Ivectors] = Field({})
    pretrained: Mapping[Name, Pretrained] = Field({})
    tuned: Mapping[Name, Tuned] = Field({})
    int8: Many[Name] = Field([], description="ResNets to apply in 8 bits, on the CPU")
    systems: dict[Name, System | None]
    fusions: dict[Name, Fusion | None] = Field({})
    calibration: Calibrating = Calibrating()
    metrics: Metrics = Metrics()
    seed: NonNegativeInt = 0
    note: str = Field("", description="shown with the results, to say what kind of data they come from")

    @model_validator(mode="before")
    @classmethod
    def _override_features(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("features"), dict)):
            return values
        for section in ("extractors", "ivectors"):
            if isinstance(values.get(section), dict):
                values = merge(values, {section: {name: {"features": values["features"]} for name in values[section]}})
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        extractors = [*self.extractors, *self.ivectors, *self.pretrained, *self.tuned]
        for kind, names in (("extractors", extractors), ("systems", [*self.active_systems, *self.active_fusions])):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"{twice[0]} names two {kind}")
        networks = self.all_extractors.keys() - self.ivectors.keys()
        for name, system in self.active_systems.items():
            known = networks if system.calibrate == "quality" else extractors
            _require(f"systems.{name}", "network" if known is networks else "extractor", [system.extractor], known)
        for name, tuned in self.tuned.items():
            _require(f"tuned.{name}", "network", filter(None, (tuned.start, tuned.labeller)), networks)
        for name, fusion in self.active_fusions.items():
            _require(f"fusions.{name}", "system", fusion.systems, self.active_systems)
        labels = any(own.labeller for name, own in self.tuned.items() if name in self.needed_extractors)
        cohort = any(own.has_cohort and own.cohort == "target" for own in self.active_systems.values())
        if (labels or cohort) and "clusters" not in self.target.model_fields_set:
            raise ValueError("pseudo-labels need target.clusters: about the number of speakers in the target")
        _require("int8", "network", self.int8, networks)
        if len({self.root(name).features.sample_frequency for name in self.needed_extractors}) != 1:
            raise ValueError("a recipe needs at least one system, and one sample_frequency for all its extractors")
        return self

    @property
    def all_extractors(self) -> dict[str, AnyExtractor]:
        return {**self.extractors, **self.ivectors, **self.pretrained, **self.tuned}

    @property
    def active_systems(self) -> dict[str, System]:
        """Setting a system to null turns it off."""
        return {name: system for name, system in self.systems.items() if system}

    @property
    def active_fusions(self) -> dict[str, Fusion]:
        return {name: fusion for name, fusion in self.fusions.items() if fusion}

    @property
    def active_extractors(self) -> dict[str, AnyExtractor]:
        """Those whose embeddings are scored."""
        return {system.extractor: self.all_extractors[system.extractor] for system in self.active_systems.values()}

    @property
    def needed_extractors(self) -> dict[str, AnyExtractor]:
        return {name: self.all_extractors[name] for name in self.lineage(self.active_extractors)}

    @property
    def trained_networks(self) -> dict[str, Extractor | Tuned]:
        return {name: own for name, own in self.needed_extractors.items() if isinstance(own, Extractor | Tuned)}

    @property
    def calibrated_extractors(self) -> list[str]:
        """Those whose scores feed a calibration or a logistic fusion."""
        fused = {
            name for fusion in self.active_fusions.values() if fusion.method == "logistic" for name in fusion.systems
        }
        return [own.extractor for name, own in self.active_systems.items() if own.calibrate != "none" or name in fused]

    @property
    def needs_target(self) -> bool:
        joint = any(own.target.kind != "none" for name, own in self.tuned.items() if name in self.needed_extractors)
        return joint or any(system.needs_target for system in self.active_systems.values())

    def lineage(self, names: Iterable[str], above: tuple[str, ...] = ()) -> list[str]:
        """These extractors, each after those that it is made from."""
        found = []
        for name in names:
            if name in above:
                raise ValueError(f"tuned.{name} is made from itself")
            if tuned := self.tuned.get(name):
                found += self.lineage(filter(None, (tuned.start, tuned.labeller)), (*above, name))
            found.append(name)
        return list(dict.fromkeys(found))

    def root(self, name: str) -> Extractor | Ivectors | Pretrained:
        """What gives an extractor its front end."""
        own = self.all_extractors[name]
        return self.root(own.start) if isinstance(own, Tuned) else own

    def screening(self) -> ScreeningSettings:
        """For finding the utterances that the first extractor cannot use."""
        front_end = self.root(next(iter(self.active_extractors))).features.without_dither()
        return ScreeningSettings(
            **dict(front_end), **dict(self.audio), max_dropped=self.max_dropped, speech_detector=self.speech_detector
        )

    @property
    def rate(self) -> int:
        return self.root(next(iter(self.active_extractors))).features.sample_frequency


def _require(place: str, kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{place}: no {kind} called {name}; {suggest(name, known)}")
