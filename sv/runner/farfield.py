"""The stages of systems with beamformers and UAI."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sv.errors import UserError, suggest
from sv.methods.beamforming.settings import Beamformer, MaskSettings
from sv.runner.farfield_systems import FarFieldExperiment, FarFieldSystem
from sv.runner.recipe import Recipe
from sv.runner.systems import System
from sv.runner.wiring import TRAIN, TrialSet, Wiring
from sv.stages.beamforming import BeamformSettings
from sv.stages.checks import CheckSettings
from sv.stages.disentangling import Probing
from sv.stages.masks import ArraySettings, MaskJob
from sv.stages.microphones import StudySettings
from sv.stages.overview import Tables

POOR = "poor-microphones"


class FarFieldWiring(Wiring):
    """`arrays` are trial sets between arrays, and the first is the main one. `recorded` has other speakers' arrays."""

    conf: FarFieldExperiment

    def __init__(
        self,
        run: Recipe,
        conf: FarFieldExperiment,
        train: Path,
        arrays: Sequence[TrialSet],
        singles: Sequence[TrialSet],
        recorded: Path | None,
    ) -> None:
        self.arrays, self.recorded, self.systems = {each.name: each for each in arrays}, recorded, conf.far_systems
        split = [
            TrialSet(name, folder := run.work / f"data/{name}.channels", folder / "trials") for name in self.arrays
        ]
        super().__init__(run, conf, train, [*split, *singles])
        used = [system.beamformer for system in self.systems.values() if arrays]
        self.beamformers = {name: each for name, each in conf.beamformers.items() if name in used}
        self.masks = {each.masks: conf.masks[each.masks] for each in self.beamformers.values() if each.masks}
        self.evaluations: set[Path] = set()
        self.probed: list[Path] = []

    def check(self) -> None:
        study, others = self.conf.study, list(self.arrays)[1:]
        if any(each.drop_poor for each in self.beamformers.values()):
            if study.trials not in others:
                hint = suggest(study.trials, others)
                raise UserError(
                    f"to drop poor microphones, study.trials must name arrays besides the main ones; {hint}"
                )
            if study.system not in self.systems or self.systems[study.system].beamformer:
                raise UserError("to drop poor microphones, study.system must name a system without a beamformer")
        if not self.recorded and any(each.recorded for each in self.masks.values()):
            raise UserError("a mask network has recorded=true, but there are no recorded arrays")
        reading = CheckSettings(sample_frequency=self.conf.rate, **dict(self.conf.audio))
        for arrays, split in zip(self.arrays.values(), self.trial_sets, strict=False):
            self.run("split-arrays", arrays.data, arrays.trials, split.data, settings=reading)
        super().check()

    def score(self) -> None:
        """Single channels. On arrays that is the study of their microphones."""
        study = self.conf.study
        for trial_set in self.trial_sets:
            for name, members in self.conf.rows.items():
                if trial_set.name not in self.arrays:
                    if not any(each.beamformer or each.arrays_only for each in members):
                        self.evaluations.add(self._evaluate(name, trial_set, self._scores(name, trial_set)))
                elif not members[0].beamformer:
                    self.evaluations.add(saved := self._result(name, trial_set))
                    self.run(
                        "study-microphones",
                        *(trial_set.data, self._scores(name, trial_set)),
                        save=saved,
                        poor=(name, trial_set.name) == (study.system, study.trials) and self.work / POOR,
                        settings=StudySettings(
                            poor_ratio=study.poor_ratio, system=name, trials=trial_set.name, **dict(self.metrics)
                        ),
                    )

    def train_masks(self) -> None:
        conf, rooms, speech = self.conf, self._audio("arrays"), self._audio(TRAIN)
        if microphones := max(
            (each.training.microphones for each in self.masks.values() if not each.recorded), default=0
        ):
            simulation = ArraySettings(sample_frequency=conf.rate, count=conf.mask_rooms, microphones=microphones)
            self.run("simulate-arrays", rooms, settings=self._seeded(simulation))
            self._pack_sounds()
        noises = [path for kind, path in self.sounds.items() if kind != "rooms"]
        for name, masks in self.masks.items():
            network = masks.network.model_copy(update={"sample_frequency": conf.rate})
            settings = self._seeded(
                MaskJob(**dict(masks.only(MaskSettings)) | {"network": network, "audio": conf.audio})
            )
            if masks.recorded and self.recorded:
                self.run("train-masks", self.recorded, self._model(f"masks.{name}"), settings=settings)
            else:
                self.run(
                    "train-masks", speech, self._model(f"masks.{name}"), rooms=rooms, noise=noises, settings=settings
                )

    def beamform(self) -> None:
        for arrays in self.arrays.values():
            for name, beamformer in self.beamformers.items():
                masks, common = beamformer.masks, dict(beamformer.only(Beamformer)) | dict(self.conf.audio)
                hardware = self.masks[masks].training.model_dump(include={"device", "precision"}) if masks else {}
                self.run(
                    "beamform",
                    *(arrays.data, self._beamformed(name, arrays)),
                    model=masks and self._model(f"masks.{masks}"),
                    without=beamformer.drop_poor and self.work / POOR,
                    settings=BeamformSettings(sample_frequency=self.conf.rate, **common, **hardware),
                )
            for name, members in self.conf.rows.items():
                if members[0].beamformer:
                    combined = arrays._replace(data=self._beamformed(members[0].beamformer, arrays))
                    self.evaluations.add(self._evaluate(name, combined, self._scores(name, combined)))

    def probe(self) -> None:
        classifier = dict(self._seeded(self.conf.probes.classifier))
        for name in filter(self.systems.get, self.conf.probes.systems):
            for part, data, factors in self._probe_sets():
                self.data[part] = data
                self._extract(self.systems[name].extractor, part)
                self.probed.append(self.work / "probes" / name / f"{part}.json")
                paths = self._vectors(self.systems[name], part), data, self.probed[-1]
                self.run("probe", *paths, settings=Probing(system=name, data=part, factors=factors, **classifier))

    def report(self, note: str = "") -> None:
        order = [self._result(name, each) for each in self.trial_sets for name in self.conf.rows]
        self.run(
            "report-tables",
            *(path for path in order if path in self.evaluations),
            *(self.work / "results.json", self.work / "report.html", self.work / "tables.txt"),
            probes=self.probed,
            models=[
                *map(self._model, self.conf.trained_networks),
                *(self._model(f"masks.{name}") for name in self.masks),
            ],
            note=f"{note} {self.conf.note}".strip(),
            settings=self.conf.only(Tables),
        )
        self._pack_models()

    def _stands_alone(self, system: str) -> bool:
        own = self.systems[system]
        return not (own.beamformer or own.uai or own.arrays_only)

    def _score(self, name: str, trial_set: TrialSet, out: Path) -> Path:
        system = self.systems[name]
        if system.beamformer and trial_set.name in self.arrays:
            trial_set = trial_set._replace(data=(data := self._beamformed(system.beamformer, trial_set)))
            self.tests[data.name] = self.data[data.name] = data
            self._extract(system.extractor, data.name)
        return super()._score(name, trial_set, out)

    def _vectors(self, system: System, part: str) -> Path:
        """UAI's are planned if they are not planned yet."""
        extractor = system.extractor
        if not (isinstance(system, FarFieldSystem) and system.uai):
            return self._embeddings(extractor, part)
        name, parts = f"{extractor}.{system.uai}", self._training(extractor)[: 1 + self._needs_copies(extractor)]
        sources, settings = (
            [self._embeddings(extractor, each) for each in parts],
            self._seeded(self.conf.uai[system.uai]),
        )
        self.run("train-uai", *sources, self._model(name), settings=settings)
        self.run("apply-uai", self._model(name), self._embeddings(extractor, part), self._embeddings(name, part))
        return self._embeddings(name, part)

    def _beamformed(self, beamformer: str, arrays: TrialSet) -> Path:
        return self._audio(f"{arrays.name}.beamformed.{beamformer}")

    def _probe_sets(self) -> Iterator[tuple[str, Path, list[str]]]:
        probes = self.conf.probes
        if self.recorded and probes.factors:
            yield "probe.recorded", self.recorded, probes.factors
        yield from ((f"probe.more.{name}", each.data, each.factors) for name, each in probes.more.items() if each)
