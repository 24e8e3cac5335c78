"""The settings of i-vectors on an acoustic model's senones, fMLLR features or bottleneck."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from sv.errors import suggest
from sv.methods.acoustic.settings import AlignerSettings, FmllrSettings, SenoneSettings
from sv.methods.features.settings import FrontEnd
from sv.runner.systems import Experiment, Ivectors, Name
from sv.settings import Place, Settings


class SenoneSystem(SenoneSettings):
    senones: PositiveInt
    features: FrontEnd | None = Field(None, description="null reads the fMLLR features")


class Acoustic(Settings):
    features: FrontEnd  # for the aligner and fMLLR
    aligner: AlignerSettings = AlignerSettings()
    fmllr: FmllrSettings = FmllrSettings()
    networks: Mapping[Name, SenoneSystem] = Field({})
    alignments: Mapping[Name, Place] = Field({}, description="scp files, for the networks of those names or fmllr")
    posteriors: Mapping[Name, Place] = Field({}, description="scp files, in place of the networks of those names")


class SenoneIvectors(Ivectors):
    posteriors: Name | None = Field(None, description="the network whose senones replace the UBM")
    bottleneck: Name | None = Field(None, description="the network whose bottleneck is joined to the features")
    fmllr: bool = Field(False, description="use the fMLLR features in place of `features`")


class AcousticExperiment(Experiment):
    acoustic: Acoustic
    ivectors: Mapping[Name, SenoneIvectors] = Field({})

    @model_validator(mode="after")
    def _check_acoustic(self) -> Self:
        acoustic = self.acoustic
        front_ends = {"acoustic": acoustic.features}
        for name, extractor in self.active_ivectors.items():
            if extractor.posteriors or extractor.bottleneck:
                front_ends[f"ivectors.{name}"] = extractor.features
            for network in (extractor.bottleneck, *{extractor.posteriors} - acoustic.posteriors.keys()):
                if network and network not in acoustic.networks:
                    raise ValueError(
                        f"ivectors.{name}: no network called {network}; {suggest(network, acoustic.networks)}"
                    )
                if network and (own := acoustic.networks[network].features):
                    front_ends[f"acoustic.networks.{network}"] = own
        read = {extractor.posteriors for extractor in self.active_ivectors.values() if extractor.posteriors}
        for section, users in (("alignments", self.alignment_users), ("posteriors", read)):
            for name in getattr(acoustic, section).keys() - users:
                raise ValueError(f"acoustic.{section}: nothing called {name} is in use; {suggest(name, users)}")
        grid = {"sample_frequency", "frame_shift", "frame_length", "snip_edges"}
        for name, front_end in front_ends.items():
            if front_end.vad == "drop" or front_end.model_dump(include=grid) != acoustic.features.model_dump(
                include=grid
            ):
                raise ValueError(f"{name}.features must have the frames of acoustic.features, and not vad=drop")
        if acoustic.fmllr.per == "speaker":
            raise ValueError("acoustic.fmllr.per=speaker would read the evaluation speakers' labels")
        return self

    @property
    def active_ivectors(self) -> dict[str, SenoneIvectors]:
        return {name: extractor for name, extractor in self.ivectors.items() if name in self.active_extractors}

    @property
    def active_networks(self) -> dict[str, SenoneSystem]:
        used = {extractor.bottleneck for extractor in self.active_ivectors.values()}
        used |= {extractor.posteriors for extractor in self.active_ivectors.values()} - self.acoustic.posteriors.keys()
        return {name: network for name, network in self.acoustic.networks.items() if name in used}

    @property
    def needs_fmllr(self) -> bool:
        for_networks = any(network.features is None for network in self.active_networks.values())
        return for_networks or any(extractor.fmllr for extractor in self.active_ivectors.values())

    @property
    def alignment_users(self) -> dict[str, int]:
        """What trains on senone alignments, and on how many senones."""
        fmllr = {"fmllr": self.acoustic.aligner.senones} if self.needs_fmllr else {}
        return fmllr | {name: network.senones for name, network in self.active_networks.items()}

    @property
    def needs_transcripts(self) -> bool:
        return bool(self.alignment_users)
