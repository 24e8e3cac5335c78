"""Migration of what sv 0.1.0 and 0.2.0 left in work directories and in unfinished outputs.

Those releases keyed a step by its script's text, its settings and its inputs, and stored the key in a `.done` stamp.
A stamp is migrated by computing that legacy key again: if it matches, the output was up to date, and gets the key
of result version 1. `migration.json` holds what the legacy key needs of 0.2.0: each packaged script's text and
parameters, and the fields that each settings class always dumped. The scripts of 0.1.0 are among them, unchanged.
It also holds a digest of each packaged configuration file, for the provenance.
"""

import inspect
import io
import json
import shlex
from contextlib import redirect_stderr
from copy import copy
from dataclasses import replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import yaml

from sv.errors import UserError
from sv.files.atomic import read_note
from sv.runner.call import Call, role
from sv.runner.fingerprints import Fingerprints, digest
from sv.runner.records import CompletionRecord, FileState
from sv.runner.step import Step, find_script
from sv.runner.upgrade import SettingsDigests, UpgradePolicy, list_training_speakers
from sv.runner.work import WorkFolder
from sv.settings import Settings

LEGACY_RESULT_VERSION = 1


class LegacyParameter(NamedTuple):
    name: str
    role: str | None
    is_option: bool


def needs_migration(work: WorkFolder) -> bool:
    return any(work.state.glob("*.done")) or any(work.state.glob("*.built"))


def migrate_work_directory(
    work: WorkFolder, planned_calls: list[Call], conf: Settings, user_settings: str | None
) -> None:
    """Convert the stamps to completion records. The caller holds the lock of `work`.

    `conf` is the recipe's resolved settings in this run, and `user_settings` is the digest of the user's part of them.

    A stamp that matches no call becomes a stale record without a step. Later runs try to match it again.
    """
    _resolve_pending_stamps(work)
    stamp_paths = sorted(work.state.glob("*.done"))
    for stamp_path in stamp_paths:  # A stamp replaces a record, because an older release ran the step after it.
        if stamp := read_note(stamp_path):
            work.write_record(work.path / unquote(stamp_path.stem), _convert_stamp(stamp, work))
    planned = {output: call for call in planned_calls for output in call.outputs}
    matched: dict[Path, Call] = {}
    # If `conf` is that of the last run, any difference in the commands before a planned step comes from the release.
    is_same_conf = bool(stamp_paths) and _read_last_conf(work) == _dump_legacy_settings(conf)
    known_user_settings: dict[Path, str | None] = {}
    for output, record in work.list_records().items():
        if record.step:
            continue
        call = planned.get(output)
        if call and record.key in compute_legacy_keys(call, work.fingerprints):
            matched[output] = _as_legacy_call(call)
            if is_same_conf:
                known_user_settings[output] = user_settings
        elif (call := _parse_logged_call(output, work)) and record.key in compute_legacy_keys(call, work.fingerprints):
            matched[output] = _as_legacy_call(call)
    for output in _sort_by_dependency(matched):
        _adopt_output(output, matched[output], work, known_user_settings.get(output))
    for stamp_path in stamp_paths:
        stamp_path.unlink()


def migrate_unfinished_outputs(call: Call, fingerprints: Fingerprints) -> None:
    """Rename the checkpoints and shards that `call` left under a legacy key, so that it resumes from them."""
    if not call.has_unfinished_outputs():
        return
    key = _as_legacy_call(call).key(fingerprints)
    for legacy_key in compute_legacy_keys(call, fingerprints):
        for legacy, current in zip(call.stagings(legacy_key), call.stagings(key), strict=True):
            if legacy.scratch.parent.exists() and not current.scratch.parent.exists():
                legacy.scratch.parent.rename(current.scratch.parent)


def compute_legacy_keys(call: Call, fingerprints: Fingerprints) -> set[str]:
    """Return the keys that 0.2.0 could give `call`, or none if it had no such step or option.

    The inputs were listed in argparse's order: options first on Python 3.11, and last on Python 3.14.
    """
    step = call.step
    current = [
        LegacyParameter(name, role(parameter.annotation), parameter.kind is inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in step.parameters.items()
    ]
    if step.result_version is None:
        source, parameters = step.source, current
    elif script := _load_release_data()["scripts"].get(step.name):
        source, parameters = script["source"], [LegacyParameter(*row) for row in script["parameters"]]
    else:
        return set()
    arguments = _rename_arguments(call, current, parameters)
    if arguments is None:
        return set()
    plain_arguments = {}
    for name, path_role, _ in parameters:
        if name != "jobs" and not path_role:
            value = arguments[name]
            plain_arguments[name] = _dump_legacy_settings(value) if isinstance(value, Settings) else value
    keys = set()
    for ordered in (parameters, sorted(parameters, key=lambda parameter: not parameter.is_option)):
        inputs = []
        for selected_role in ("input", "source"):
            for name in (parameter.name for parameter in ordered if parameter.role == selected_role):
                paths = arguments[name] if isinstance(arguments[name], list) else [arguments[name]]
                for path in filter(None, paths):
                    is_name = selected_role == "source" and not path.exists()
                    inputs.append((name, str(path) if is_name else fingerprints.of(path)))
        keys.add(digest([source, plain_arguments, inputs, *call.list_user_modules()]))
    return keys


def _rename_arguments(
    call: Call, current: list[LegacyParameter], legacy: list[LegacyParameter]
) -> dict[str, Any] | None:
    """Return the arguments by their legacy names, or None if `call` uses a parameter that 0.2.0 lacked."""
    reserved = ("settings", "jobs")
    current_names, legacy_names = (
        [parameter.name for parameter in parameters if not parameter.is_option and parameter.name not in reserved]
        for parameters in (current, legacy)
    )
    if len(current_names) != len(legacy_names):
        return None
    renamed = dict(zip(current_names, legacy_names, strict=True))
    arguments = {renamed.get(name, name): value for name, value in call.arguments.items()}
    known_names = {parameter.name for parameter in legacy}
    if known_names - arguments.keys():
        return None
    for name in arguments.keys() - known_names - {"jobs"}:
        value = arguments[name]
        if value.model_dump(exclude_defaults=True) if isinstance(value, Settings) else value:
            return None
    return arguments


def _dump_legacy_settings(settings: Settings) -> dict[str, Any]:
    dump = settings.model_dump(mode="json")
    _remove_later_defaults(settings, dump)
    return dump


def _remove_later_defaults(value: Any, dump: Any) -> None:
    """Remove from `dump` each library setting that 0.2.0 lacked or dumped only when set, if it has its default."""
    if isinstance(value, Settings):
        dumped_fields = _load_release_data()["settings"]
        bases = [
            base for base in type(value).__mro__ if issubclass(base, Settings) and base.__module__.startswith("sv.")
        ]
        for base in bases:
            if base.__name__ in dumped_fields:
                for name in base.model_fields.keys() - dumped_fields[base.__name__]:
                    if getattr(value, name) == bases[0].model_fields[name].default:  # A subclass may change it.
                        dump.pop(name, None)
                break
        value = dict(value)
    if isinstance(value, dict) and isinstance(dump, dict):
        for name in value.keys() & dump.keys():
            _remove_later_defaults(value[name], dump[name])
    elif isinstance(value, list | tuple) and isinstance(dump, list):
        for item, item_dump in zip(value, dump, strict=True):
            _remove_later_defaults(item, item_dump)


@cache
def _load_release_data() -> dict[str, Any]:
    return json.loads(Path(__file__).with_suffix(".json").read_bytes())


def _as_legacy_call(call: Call) -> Call:
    if call.step.result_version is None:
        return call
    step = copy(call.step)
    step.result_version = LEGACY_RESULT_VERSION
    return replace(call, step=step)


def _resolve_pending_stamps(work: WorkFolder) -> None:
    """A `.built` stamp is valid if its step published every file. Otherwise the step resumes from its checkpoints."""
    for path in list(work.state.glob("*.built")):
        stamp = read_note(path)
        if stamp and all(
            work.fingerprints.of_file(name, work.path / name) == content for name, content in stamp["contents"].items()
        ):
            path.replace(path.with_suffix(".done"))
        else:
            path.unlink()


def _read_last_conf(work: WorkFolder) -> Any:
    try:
        return yaml.safe_load((work.path / "config.yaml").read_bytes())
    except (FileNotFoundError, yaml.YAMLError):
        return None


def _convert_stamp(stamp: dict[str, Any], work: WorkFolder) -> CompletionRecord:
    sizes = stamp["files"]
    if "contents" in stamp:
        files = {name: FileState(size, stamp["times"][name], stamp["contents"][name]) for name, size in sizes.items()}
        return CompletionRecord(stamp["key"], files, "0.2.0")
    # 0.1.0 recorded only sizes. A file of another size counts as edited, unless a move rewrote its paths.
    files = {}
    for name, size in sizes.items():
        path = work.path / name
        if path.exists() and (path.suffix == ".scp" or path.stat().st_size == size):
            files[name] = FileState(path.stat().st_size, path.stat().st_mtime_ns, work.fingerprints.of_file(name, path))
        else:
            files[name] = FileState(size, 0, "")
    return CompletionRecord(stamp["key"], files, "0.1.0")


def _parse_logged_call(output: Path, work: WorkFolder) -> Call | None:
    """Return the call on the first line of the log of `output`, which the current recipe may no longer plan.

    Only packaged steps are loaded, so that a log cannot make the runner execute a script.
    """
    name = str(output.relative_to(work.path))
    try:
        with (work.path / "log" / f"{name}.log").open(encoding="utf-8") as log_file:
            _, step_name, *arguments = shlex.split(log_file.readline())
        if step_name not in _load_release_data()["scripts"]:
            return None
        step = Step(find_script(step_name))
        with redirect_stderr(io.StringIO()):
            old_root = str(step.parse(arguments).outputs[0]).removesuffix(name)  # The directory may have moved.
        relocated_arguments = [
            f"{work.path}/{text.removeprefix(old_root)}" if text.startswith(old_root) else text for text in arguments
        ]
        call = step.parse(relocated_arguments)
    except (OSError, ValueError, IndexError, UserError, SystemExit):
        return None
    return call if call.outputs[0] == output else None


def _sort_by_dependency(calls: dict[Path, Call]) -> list[Path]:
    """Return the outputs of `calls`, each after those that contain its step's inputs."""
    producers: dict[Path, set[Path]] = {output: set() for output in calls}
    for output, call in calls.items():
        for path in call.inputs:
            producer = next((parent for parent in (path, *path.parents) if parent in calls), None)
            if producer and producer not in call.outputs:
                producers[output].add(producer)
    try:
        return list(TopologicalSorter(producers).static_order())
    except CycleError:  # Steps can write into each other's directories. The next run corrects their provenance.
        return list(calls)


def _adopt_output(output: Path, call: Call, work: WorkFolder, user_settings: str | None) -> None:
    record = work.read_record(output)
    assert record
    policy, step = UpgradePolicy(work, SettingsDigests(user_settings, _load_release_data()["configs"])), call.step
    record = replace(
        record,
        key=call.key(work.fingerprints),
        step=step.recorded_name,
        result_version=step.result_version,
        provenance=replace(policy.trace_provenance(call), release=record.release),
        training_speakers=list_training_speakers(call) if step.keep_on_upgrade else None,
    )
    work.write_record(output, record)
