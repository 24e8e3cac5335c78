"""The settings of systems with beamformers and UAI."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from sv.errors import suggest
from sv.methods.backends.protocol import BackendSettings
from sv.methods.beamforming.settings import Beamformer, MaskSettings
from sv.methods.disentangling import ProbeSettings, UaiSettings
from sv.runner.systems import Experiment, Name, System
from sv.settings import Many, Place, Settings
from sv.stages.microphones import Poorness
from sv.stages.overview import Tables


class Masks(MaskSettings):
    recorded: bool = Field(False, description="train on the recorded arrays, not on simulated rooms")


class Beamforming(Beamformer):
    masks: Name | None = Field(None, description="of `masks`, for gev and mvdr")
    drop_poor: bool = Field(False, description="leave out the microphones that the study finds poor")


class FarFieldSystem(System):
    beamformer: Name | None = Field(None, description="of `beamformers`; without one, each microphone is scored alone")
    uai: Name | None = Field(None, description="of `uai`")
    arrays_only: bool = Field(False, description="skip the single-channel trial sets, as a beamformer does")

    @model_validator(mode="after")
    def _check_far_field(self) -> Self:
        if self.needs_target or (self.calibrate == "quality" and (self.beamformer or self.uai)):
            raise ValueError(
                "here there is no adapt or cohort=target, and no calibrate=quality with a beamformer or uai"
            )
        return self


class Study(Poorness):
    system: Name  # ranks the microphones
    trials: Name  # development trials between arrays


class ProbeSet(Settings):
    data: Place
    factors: Many[str]


class Probes(Settings):
    systems: Many[Name] = Field([])
    factors: Many[str] = Field([], description="of the recorded arrays' single channels")
    more: Mapping[Name, ProbeSet | None] = Field({}, description="other data dirs, and their factors")
    classifier: ProbeSettings = ProbeSettings()


class FarFieldExperiment(Experiment, Tables):
    extractor: Name | None = Field(None, description="of the systems that name none")
    backend: BackendSettings = Field(BackendSettings(), description="likewise")
    masks: Mapping[Name, Masks] = Field({})
    mask_rooms: PositiveInt = Field(2000, description="simulated, for the mask networks")
    beamformers: Mapping[Name, Beamforming] = Field({})
    uai: Mapping[Name, UaiSettings] = Field({})
    systems: dict[Name, FarFieldSystem | None]  # type: ignore[assignment]
    study: Study
    probes: Probes = Probes()

    @model_validator(mode="before")
    @classmethod
    def _share_defaults(cls, values: Any) -> Any:
        shared, systems = (
            {name: values[name] for name in ("extractor", "backend") if values.get(name)},
            values.get("systems"),
        )
        if not isinstance(systems, dict):
            return values
        return values | {
            "systems": {name: shared | own if isinstance(own, dict) else own for name, own in systems.items()}
        }

    @model_validator(mode="after")
    def _check_far_field(self) -> Self:
        def known(place: str, name: str | None, among: Mapping[str, object]) -> None:
            if name and name not in among:
                raise ValueError(f"{place}: nothing is called {name}; {suggest(name, among)}")

        for name, system in self.far_systems.items():
            known(f"systems.{name}.beamformer", system.beamformer, self.beamformers)
            known(f"systems.{name}.uai", system.uai, self.uai)
        for name, beamformer in self.beamformers.items():
            known(f"beamformers.{name}.masks", beamformer.masks, self.masks)
            if (beamformer.method == "delay-sum") == bool(beamformer.masks):
                raise ValueError(f"beamformers.{name}: gev and mvdr need masks, and delay-sum takes none")
        for name, masks in self.masks.items():
            if masks.recorded and masks.loss != "mse":
                raise ValueError(f"masks.{name}: recordings have no ideal masks, so they need loss=mse")
        for name in (
            self.study.system,
            *self.probes.systems,
            *(name for row in self.tables.values() for name in row or ()),
        ):
            known("study, probes or tables", name, self.systems | self.fusions)
        for name, members in self.rows.items():
            if len({each.beamformer is None for each in members}) > 1:
                raise ValueError(f"fusions.{name}: either all of its systems have a beamformer, or none")
        return self

    @property
    def rows(self) -> dict[str, list[FarFieldSystem]]:
        """Each system or fusion, and the systems behind it."""
        members = {name: [name] for name in self.far_systems} | {
            name: own.systems for name, own in self.active_fusions.items()
        }
        return {name: [self.far_systems[each] for each in names] for name, names in members.items()}

    @property
    def far_systems(self) -> dict[str, FarFieldSystem]:
        return {name: system for name, system in self.systems.items() if system}
