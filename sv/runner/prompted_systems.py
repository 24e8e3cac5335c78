"""The settings of text-dependent recipes."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from sv.errors import suggest
from sv.files.utterances import AudioOptions
from sv.methods.acoustic.tied import TiedSettings
from sv.methods.backends.joint_density import JointDensitySettings
from sv.methods.backends.protocol import BackendSettings
from sv.methods.backends.scoring import Normalisation
from sv.methods.calibration import CalibrationSettings
from sv.methods.features.settings import FrontEnd
from sv.methods.mixtures.settings import IvectorSettings, JfaSettings, UbmSettings
from sv.runner.systems import Name
from sv.settings import Many, Place, Settings, Share
from sv.stages.adapted import Adaptation
from sv.stages.enrolled import CohortSettings
from sv.stages.evaluation import Metrics
from sv.stages.joint_density import ComponentSettings
from sv.stages.prompted import TrialType
from sv.stages.speech import SpeechDetectorName

BASELINE, EMBEDDING, PROMPT = "gmm-ubm", "embedding", "prompt"


class JfaSystem(Settings):
    local: bool = False
    jfa: JfaSettings = JfaSettings()
    backend: JointDensitySettings = JointDensitySettings()
    components: ComponentSettings | None = Field(None, description="adds the system NAME-components")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.jfa.vector == "z" and self.backend.full:
            raise ValueError("z-vectors need a diagonal back end")
        if self.jfa.vector == "y" and self.components:
            raise ValueError("only z-vectors have components")
        return self


class EmbeddingSystem(Settings):
    model: Place | None = Field(None, description="a trained extractor; null trains one for i-vectors")
    ivectors: IvectorSettings = IvectorSettings()
    backend: BackendSettings = BackendSettings()
    normalise: Normalisation = Normalisation(norm="s")


class PromptedExperiment(Settings):
    audio: AudioOptions = AudioOptions()
    max_dropped: Share = Field(0.05, description="share of the background utterances that may be unusable")
    features: FrontEnd
    ubm: UbmSettings
    hmm: TiedSettings | None = Field(description="null for pass-phrases, which leaves the global systems")
    gmm_ubm: Adaptation | None
    systems: dict[Name, JfaSystem | None]
    embedding: EmbeddingSystem | None
    speech_detector: SpeechDetectorName = Field("silero", description="for `embedding`; the others need every frame")
    cohort: CohortSettings = CohortSettings()
    fusions: dict[Name, Many[Name] | None] = Field(description="the first is also joined with the prompt check")
    calibration: CalibrationSettings = CalibrationSettings()
    trial_types: Many[TrialType] = Field(min_length=1)
    genders: Many[Literal["male", "female"]] = Field(description="each gets results of its own")
    metrics: Metrics = Metrics()
    seed: NonNegativeInt = 0
    note: str = Field("", description="shown with the results, to say what kind of data they come from")

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = self.single_systems
        if not names or len({*names, *self.fusions, PROMPT}) <= len(names) + len(self.fusions):
            raise ValueError("a recipe needs at least one system, and different names for its systems and fusions")
        if not self.hmm and (local := [name for name, system in self.jfa_systems.items() if system.local]):
            raise ValueError(f"systems.{local[0]} is local, and so needs an hmm")
        if self.hmm and self.features.vad == "drop":
            raise ValueError("the hmm needs the pauses; set features.vad to none or mark")
        for fusion, inputs in self.active_fusions.items():
            if unknown := [name for name in inputs if name not in names]:
                raise ValueError(f"fusions.{fusion}: no system called {unknown[0]}; {suggest(unknown[0], names)}")
        return self

    @property
    def jfa_systems(self) -> dict[str, JfaSystem]:
        """Setting a system or a fusion to null turns it off."""
        return {name: system for name, system in self.systems.items() if system}

    @property
    def active_fusions(self) -> dict[str, list[str]]:
        return {name: inputs for name, inputs in self.fusions.items() if inputs}

    @property
    def backends(self) -> dict[str, str]:
        """Each joint-density back end's JFA model."""
        weighted = {f"{name}-components": name for name, system in self.jfa_systems.items() if system.components}
        return {name: name for name in self.jfa_systems} | weighted

    @property
    def single_systems(self) -> list[str]:
        return [*[BASELINE] * bool(self.gmm_ubm), *self.backends, *[EMBEDDING] * bool(self.embedding)]
