"""Completion records: what a work directory stores in `.state` about each finished output."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

from sv.errors import UserError
from sv.files.atomic import read_note, write_whole

FORMAT = 1


class FileState(NamedTuple):
    size: int
    mtime_ns: int
    digest: str


@dataclass(frozen=True)
class Provenance:
    """What an output depends on, through all the steps before it, by who can change it.

    A step's key shows that its output is out of date. Its provenance shows whether the user or a release caused that.
    """

    release: str  # of sv, at the last run that accepted the output
    user_settings: str | None  # digest of that run's overrides and unpackaged configuration files, if known
    packaged_settings: dict[str, str]  # digests of the packaged configuration files that it read, by name
    result_versions: dict[str, int]  # by packaged step
    commands: list[str]  # digests of the steps' paths and settings
    sources: list[str]  # digests of corpora, edited files, trained models and users' code

    def list_version_changes(self, previous: Self) -> list[str]:
        return [
            f"{step} (result version {previous.result_versions[step]} to {version})"
            for step, version in sorted(self.result_versions.items())
            if previous.result_versions.get(step, version) != version
        ]

    def has_other_release(self, previous: Self) -> bool:
        """A checkout can change result versions without changing its release number."""
        return self.release != previous.release or bool(self.list_version_changes(previous))

    def has_other_packaged_settings(self, previous: Self) -> bool:
        return any(previous.packaged_settings.get(name, new) != new for name, new in self.packaged_settings.items())

    def find_cause(self, previous: Self) -> Literal["user", "release", "unknown"]:
        """Return who made an output stale since `previous`. It is unknown if both made a change that may apply."""
        if not self.has_other_release(previous) or self.sources != previous.sources:
            return "user"
        if self.commands == previous.commands or self.user_settings == previous.user_settings:
            return "release"
        if self.has_other_packaged_settings(previous) or self.list_version_changes(previous):
            return "unknown"
        return "user"

    def describe_upgrade(self, previous: Self) -> str:
        if changes := self.list_version_changes(previous):
            return f"sv {self.release} changed {', '.join(changes)}"
        if self.commands != previous.commands:
            return f"the packaged recipe or its settings differ in sv {self.release}"
        return f"sv {self.release} rebuilt its inputs"


@dataclass(frozen=True)
class CompletionRecord:
    key: str
    files: dict[str, FileState]  # by path relative to the work directory, as the step wrote them
    release: str  # of sv, when it made the output
    step: str | None = None
    result_version: int | None = None  # None for a user's script
    provenance: Provenance | None = None
    training_speakers: list[str] | None = None  # of a step that declares KEEP_ON_UPGRADE
    keep_reason: str | None = None  # the change in a later release for which the output was not rebuilt


def read_record(path: Path) -> CompletionRecord | None:
    """Return None if the record is missing, or was lost in a power failure."""
    fields = read_note(path)
    if not fields:
        return None
    if (record_format := fields.pop("format")) != FORMAT:
        raise UserError(
            f"{path} has format {record_format}, but this version of sv reads format {FORMAT}; "
            f"use sv {fields.get('release')} or later"
        )
    fields["files"] = {name: FileState(*state) for name, state in fields["files"].items()}
    if fields["provenance"]:
        fields["provenance"] = Provenance(**fields["provenance"])
    return CompletionRecord(**fields)


def write_record(path: Path, record: CompletionRecord) -> None:
    write_whole(path, json.dumps({"format": FORMAT, **asdict(record)}).encode())
