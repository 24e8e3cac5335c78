"""The stages of i-vectors on an acoustic model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sv.errors import UserError
from sv.methods.acoustic.settings import PosteriorSettings, SenoneSettings, Tying
from sv.methods.features.settings import FrontEnd
from sv.methods.networks.settings import Hardware
from sv.runner.acoustic_systems import AcousticExperiment, SenoneIvectors
from sv.runner.recipe import Recipe
from sv.runner.wiring import TrialSet, Wiring
from sv.stages.archives import DroppingSome
from sv.stages.speech import SpeechDetectorName

__all__ = ["AcousticExperiment", "AcousticWiring"]

TRANSCRIBED = "transcribed"


class AcousticWiring(Wiring):
    conf: AcousticExperiment

    def __init__(
        self,
        run: Recipe,
        conf: AcousticExperiment,
        train: Path,
        trial_sets: Sequence[TrialSet],
        transcribed: Path,
        lexicon: Path | None,
    ) -> None:
        super().__init__(run, conf, train, trial_sets)
        self.data[TRANSCRIBED], self.lexicon = transcribed, lexicon
        self.tree_sizes = {n for user, n in conf.alignment_users.items() if user not in conf.acoustic.alignments}

    def check(self) -> None:
        super().check()
        if self.tree_sizes:
            if not self.lexicon:
                raise UserError("the acoustic model needs a lexicon, or acoustic.alignments")
            self.run("check-lexicon", self.data[TRANSCRIBED], self.lexicon, self.work / "checks/lexicon")

    def make_features(self) -> None:
        if self.conf.needs_transcripts:
            for name in (None, *self.conf.active_networks):
                self._features(self._input(name) or self.conf.acoustic.features, TRANSCRIBED)
        for name, extractor in self.conf.active_extractors.items():
            for part in self._parts(name):
                if not self._uses_acoustic_model(name):
                    self._frames(name, part)
                elif isinstance(extractor, SenoneIvectors) and not extractor.fmllr:
                    self._features(extractor.features, part)
            if not self._uses_acoustic_model(name):
                for part in self._get_ivector_training_parts(name):
                    self._plan_training_features(name, part)

    def align(self) -> None:
        if self.tree_sizes and self.lexicon:
            features, aligner = self._features(self.conf.acoustic.features, TRANSCRIBED), self._acoustic("aligner")
            self.run(
                "train-aligner", features, self.lexicon, aligner, settings=self._seeded(self.conf.acoustic.aligner)
            )
            dropping = DroppingSome(max_dropped=self.conf.max_dropped)
            self.run("align", aligner, features, self._acoustic("triphones"), settings=dropping)
            for count in sorted(self.tree_sizes):
                paths = aligner, features, self._acoustic("triphones"), self._acoustic(f"senones-{count}")
                self.run("tie-senones", *paths, settings=Tying(senones=count))

    def train_acoustic_models(self) -> None:
        acoustic = self.conf.acoustic
        if self.conf.needs_fmllr:
            features, alignments = (self._features(acoustic.features, TRANSCRIBED), self._alignments("fmllr"))
            self.run(
                "train-fmllr", features, alignments, self._acoustic("fmllr"), settings=self._seeded(acoustic.fmllr)
            )
        for name, network in self.conf.active_networks.items():
            paths = self._network_input(name, TRANSCRIBED), self._alignments(name), self._network(name)
            self.run("train-senones", *paths, settings=self._seeded(network.only(SenoneSettings)))

    def apply_acoustic_models(self) -> None:
        for name in self.conf.active_ivectors:
            for part in self._parts(name):
                self._frames(name, part)
                self._posteriors(name, part)

    def _frames(self, extractor: str, part: str) -> Path:
        if not self._uses_acoustic_model(extractor):
            return super()._frames(extractor, part)
        ivector_settings = self.conf.ivectors[extractor]
        features = self._adapted(part) if ivector_settings.fmllr else self._features(ivector_settings.features, part)
        if not (network := ivector_settings.bottleneck):
            return features
        out, settings = self.work / "features" / f"{extractor}.bottleneck" / part, Hardware(**self._hardware(network))
        paths = self._network(network), self._network_input(network, part), out
        self.run("make-bottleneck", *paths, append=features, settings=settings)
        return out

    def _posteriors(self, extractor: str, part: str) -> Path | None:
        own = self.conf.ivectors.get(extractor)
        if not (own and (network := own.posteriors)):
            return None
        if network in self.conf.acoustic.posteriors:
            return self.conf.acoustic.posteriors[network]
        out, settings = self.work / "posteriors" / network / part, PosteriorSettings(**self._hardware(network))
        self.run("make-posteriors", self._network(network), self._network_input(network, part), out, settings=settings)
        return out

    def _stands_alone(self, system: str) -> bool:
        return not self._uses_acoustic_model(self.conf.active_systems[system].extractor)

    def _uses_acoustic_model(self, extractor: str) -> bool:
        ivectors = self.conf.ivectors.get(extractor)
        return bool(ivectors and (ivectors.fmllr or ivectors.bottleneck or ivectors.posteriors))

    def _plan_training_features(self, extractor: str, part: str) -> Path:
        if self._uses_acoustic_model(extractor):
            return self._frames(extractor, part)
        return super()._plan_training_features(extractor, part)

    def _get_speech_detector(self, extractor: str) -> SpeechDetectorName:
        """The outputs of an acoustic model are aligned with every frame, so the detector must remove none."""
        return "none" if self._uses_acoustic_model(extractor) else self.conf.speech_detector

    def _needs_all_frames(self, front_end: FrontEnd, part: str) -> bool:
        acoustic_front_ends = [self.conf.acoustic.features, *map(self._input, self.conf.acoustic.networks)]
        acoustic_front_ends += [
            ivectors.features for name, ivectors in self.conf.ivectors.items() if self._uses_acoustic_model(name)
        ]
        return front_end in acoustic_front_ends or super()._needs_all_frames(front_end, part)

    def _adapted(self, part: str) -> Path:
        out = self.work / "features/acoustic.fmllr" / part
        self.run("apply-fmllr", self._acoustic("fmllr"), self._features(self.conf.acoustic.features, part), out)
        return out

    def _network_input(self, network: str, part: str) -> Path:
        front_end = self._input(network)
        return self._features(front_end, part) if front_end else self._adapted(part)

    def _input(self, network: str | None) -> FrontEnd | None:
        return self.conf.acoustic.networks[network].features if network else None

    def _hardware(self, network: str) -> dict:
        return self.conf.acoustic.networks[network].training.model_dump(include={"device", "precision"})

    def _front_ends(self) -> Mapping[str, FrontEnd]:
        networks = self.conf.acoustic.networks.items()
        own = {f"acoustic.{name}": network.features for name, network in networks if network.features}
        return {**super()._front_ends(), "acoustic.base": self.conf.acoustic.features, **own}

    def _alignments(self, user: str) -> Path:
        return self.conf.acoustic.alignments.get(user) or self._acoustic(f"senones-{self.conf.alignment_users[user]}")

    def _network(self, name: str) -> Path:
        return self._acoustic("networks") / name

    def _acoustic(self, name: str) -> Path:
        return self.work / "acoustic" / name
