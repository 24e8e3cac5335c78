"""Deciding what a new release reruns in a work directory, and what it keeps."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from sv.errors import UserError, some
from sv.files import config
from sv.files.audio import walk
from sv.files.tables import read_table
from sv.runner.call import Call
from sv.runner.fingerprints import digest
from sv.runner.records import CompletionRecord, Provenance
from sv.runner.work import WorkFolder

log = logging.getLogger(__name__)

DIGEST_LENGTH = 16  # hexadecimal digits; a record lists a digest for each step before it


class StepStatus(NamedTuple):
    """`outdated` and `kept` mean that only a release changed the step's key. The first is rerun, the second is not.

    `ambiguous` is a protected output whose settings either the user or the release changed.
    """

    state: Literal["done", "kept", "outdated", "stale", "ambiguous", "missing"]
    reason: str | None = None


class SettingsDigests(NamedTuple):
    """The origins of a run's settings, as `Provenance` stores them."""

    user: str | None
    packaged: dict[str, str]

    @classmethod
    def from_files(cls, paths: list[Path], arguments: list[str]) -> Self:
        """`paths` are the recipe's script and the configuration files that were read."""
        user_files, packaged, root = [], {}, config.BUNDLED.resolve()
        for path in (path.resolve() for path in paths if path.is_file()):
            if not (path.is_relative_to(root / "conf") or path.is_relative_to(root / "recipes")):
                user_files.append(path.read_bytes().hex())
            elif path.suffix == ".yaml":
                packaged[str(path.relative_to(root))] = _shorten_digest(config.read_yaml(path))
        return cls(digest([arguments, user_files]), packaged)


class UpgradePolicy:
    """With `keep_models`, an output that would be `ambiguous` is kept."""

    def __init__(self, work: WorkFolder, settings_digests: SettingsDigests, keep_models: bool = False) -> None:
        self.work, self.settings_digests, self.keep_models = work, settings_digests, keep_models

    def get_status(self, call: Call) -> StepStatus:
        state, record = self.work.state_of(call), self.work.read_record(call.outputs[0])
        if state == "missing" or record is None:
            return StepStatus("missing")
        if state == "done":
            return StepStatus("kept" if record.keep_reason else "done", record.keep_reason)
        provenance = self.trace_provenance(call)
        if not record.provenance or (cause := provenance.find_cause(record.provenance)) == "user":
            return StepStatus("stale")
        reason = provenance.describe_upgrade(record.provenance)
        if not self.is_protected(call):
            return StepStatus("outdated", reason) if cause == "release" else StepStatus("stale")
        return StepStatus("kept", reason) if cause == "release" or self.keep_models else StepStatus("ambiguous")

    def is_protected(self, call: Call) -> bool:
        """Return whether an output is a trained model or has an edited file, so that no release may replace it."""
        if call.step.keep_on_upgrade:
            return True
        records = filter(None, map(self.work.read_record, call.outputs))
        return any(self._is_edited(name, record) for record in records for name in record.files)

    def accept_outputs(self, call: Call, keep_reason: str | None = None) -> None:
        """Update the provenance of the outputs of `call` and, given a `keep_reason`, their key."""
        provenance = self.trace_provenance(call)
        for output in call.outputs:
            if not (record := self.work.read_record(output)):
                continue
            updated = replace(record, provenance=provenance)
            if keep_reason and record.key != (key := call.key(self.work.fingerprints)):
                self._check_training_speakers(call, record, keep_reason)
                updated = replace(updated, key=key, keep_reason=keep_reason)
            if call.step.keep_on_upgrade and record.training_speakers is None:
                updated = replace(updated, training_speakers=list_training_speakers(call))
            if updated != record:
                self.work.write_record(output, updated)

    def back_up_outputs(self, call: Call) -> None:
        """Before `call` reruns, copy any model or edited output whose replacement the user may not have requested."""
        if call.step.keep_on_upgrade is False and not self.is_protected(call):
            return
        for output in filter(Path.exists, call.outputs):
            if record := self.work.read_record(output):
                if self._is_requested(call, record):
                    continue
                backup_directory = self.work.path / "replaced" / f"{record.release}-{record.key[:8]}"
            elif call.step.keep_on_upgrade and not self.work.is_built(call, call.key(self.work.fingerprints)):
                backup_directory = self.work.path / "replaced" / f"unknown-{self.work.fingerprints.of(output)[:8]}"
            else:
                continue
            for path in _list_files(output):
                backup_path = backup_directory / path.relative_to(self.work.path)
                if path.suffix not in (".ark", ".scp") and not backup_path.exists():
                    backup_path.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(path, temporary_path := backup_directory / ".copy")
                    temporary_path.replace(backup_path)
            if backup_directory.exists():
                log.warning(f"a copy of the previous output is in {backup_directory}")

    def trace_provenance(self, call: Call) -> Provenance:
        """Join the dependencies of `call` with those recorded for the steps that made its inputs."""
        step = call.step
        result_versions: dict[str, int] = {}
        paths = [(label, str(path).removeprefix(f"{self.work.path}/")) for label, path in call.label_paths()]
        commands = {_shorten_digest([step.script.stem, call.dump_arguments(), paths])}
        sources = set(map(_shorten_digest, call.list_user_modules()))
        if step.result_version is None:
            sources.add(_shorten_digest(step.source))
        for path in call.inputs:
            record = None if any(map(path.is_relative_to, call.outputs)) else self._find_producer(path)
            if record and record.provenance and record.training_speakers is None:
                result_versions |= record.provenance.result_versions
                commands.update(record.provenance.commands)
                sources.update(record.provenance.sources, self._digest_edits(path, record))
            else:  # A trained model is a source too: retraining it invalidates the models that were trained on it.
                sources.add(_shorten_digest(self.work.fingerprints.of(path)))
        if step.result_version is not None:
            result_versions[step.name] = step.result_version
        return Provenance(self.work.release, *self.settings_digests, result_versions, sorted(commands), sorted(sources))

    def _is_requested(self, call: Call, record: CompletionRecord) -> bool:
        """Packaged settings also change without a new release, when the user edits or pulls a checkout."""
        if not record.provenance:
            return record.release == self.work.release
        current, previous = self.trace_provenance(call), record.provenance
        return not current.has_other_release(previous) and not current.has_other_packaged_settings(previous)

    def _find_producer(self, path: Path) -> CompletionRecord | None:
        """Return the record of the innermost output that contains `path`."""
        for output in (path, *path.parents):
            if self.work.path in output.parents and (record := self.work.read_record(output)):
                return record
        return None

    def _digest_edits(self, path: Path, record: CompletionRecord) -> list[str]:
        """Return a digest of each file under `path` that the user changed or added."""
        digests = []
        for file in _list_files(path):
            name = str(file).removeprefix(f"{self.work.path}/")
            owner = record if name in record.files else self._find_producer(file) or record
            if name not in owner.files or self._is_edited(name, owner):
                digests.append(_shorten_digest([name, self.work.fingerprints.of_file(name, file)]))
        return digests

    def _is_edited(self, name: str, record: CompletionRecord) -> bool:
        return self.work.fingerprints.of_file(name, f"{self.work.path}/{name}") != record.files[name].digest

    def _check_training_speakers(self, call: Call, record: CompletionRecord, reason: str) -> None:
        """A speaker who left the training set may now be in an evaluation set, which the model must not have seen."""
        if record.training_speakers and (removed := set(record.training_speakers) - {*list_training_speakers(call)}):
            raise UserError(
                f"{call.outputs[0]} was trained on speakers that are no longer in its training data "
                f"({some(sorted(removed))}), because {reason}; to retrain it, move it away and run again"
            )


def list_training_speakers(call: Call) -> list[str]:
    """Return the speakers of the positional inputs. Options name other audio, such as babble for augmentation."""
    speakers: set[str] = set()
    for label, path in call.label_paths("input"):
        if label.isdigit() and (path / "utt2spk").is_file():
            speakers.update(read_table(path / "utt2spk").values())
    return sorted(speakers)


def _list_files(path: Path) -> list[Path]:
    return walk(path) if path.is_dir() else [path]


def _shorten_digest(value: object) -> str:
    return digest(value)[:DIGEST_LENGTH]
