"""A recipe's command line. The whole plan is made and checked first, and then run."""

import argparse
import inspect
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sv.errors import UserError
from sv.files import config
from sv.runner.cluster import Cluster, Launcher
from sv.runner.console import add_conf_option, add_jobs_option, logging_to, session, split_settings
from sv.runner.migration import migrate_unfinished_outputs, migrate_work_directory, needs_migration
from sv.runner.plan import Recipe, Stage, Task, check_sources
from sv.runner.staging import locked
from sv.runner.upgrade import SettingsDigests, UpgradePolicy
from sv.runner.work import WorkFolder, get_versions
from sv.settings import Settings
from sv.stages.summary import text_table

__all__ = ["Recipe", "run_recipe"]

log = logging.getLogger(__name__)


class _Placement(Settings):
    """What every recipe takes besides its own settings. It is in no step's key."""

    cluster: Cluster = Cluster()


def run_recipe(lay_out: Callable[[Recipe, Any], None], words: Sequence[str] | None = None) -> None:
    """The command line of `lay_out(run, conf)`, whose settings are in the conf.yaml beside it."""
    script = Path(lay_out.__code__.co_filename).absolute()
    parser = argparse.ArgumentParser(description=inspect.getdoc(lay_out), epilog="Settings follow as key=value.")
    parser.add_argument("--stage", type=int, default=0, metavar="N", help="start at this stage")
    parser.add_argument("--stop-stage", type=int, default=sys.maxsize, metavar="M", help="end after this stage")
    parser.add_argument("--work", type=Path, default=Path("exp", script.parent.name), metavar="DIR")
    parser.add_argument("--list", action="store_true", help="show the stages and their states")
    parser.add_argument("--dry-run", action="store_true", help="print the commands")
    parser.add_argument("--force", action="store_true", help="redo the chosen stages, even if up to date")
    parser.add_argument("--keep-models", action="store_true", help="keep the models that an upgrade asks about")
    add_jobs_option(parser)
    add_conf_option(parser)
    others, overrides = split_settings(sys.argv[1:] if words is None else words)
    options = parser.parse_args(others)
    with session():
        conf_names = [str(script.parent / "conf.yaml"), *options.conf]
        tree, conf_paths = config.load_with_paths(conf_names, overrides, script.parent)
        kind = inspect.signature(lay_out, eval_str=True).parameters["conf"].annotation
        placement = _Placement.parse(
            {name: tree.pop(name) for name in tree.keys() & {"cluster"} - kind.model_fields.keys()}
        )
        conf = kind.parse(tree)
        recipe = Recipe(script.parent, options.work.resolve(), options.jobs)
        lay_out(recipe, conf)
        work = WorkFolder(recipe.work)
        settings_digests = SettingsDigests.from_files([script, *conf_paths], [*options.conf, *overrides])
        policy = UpgradePolicy(work, settings_digests, options.keep_models)
        _carry_out(recipe.stages, Launcher(placement.cluster, work, script.parent), policy, conf, options)


def _carry_out(
    stages: list[Stage], launcher: Launcher, policy: UpgradePolicy, conf: Settings, options: argparse.Namespace
) -> None:
    work = launcher.work
    chosen = [stage for stage in stages if options.stage <= stage.number <= options.stop_stage]
    if not chosen:
        raise UserError(f"no stage is chosen; they run from {stages[0].number} to {stages[-1].number}")
    if options.dry_run:
        for stage in chosen:
            print(f"# stage {stage.number}: {stage.name}", *(task.command for task in stage.tasks), sep="\n")
        return
    if options.list and not work.location.has_moved() and not needs_migration(work):
        return _list(stages, policy)
    check_sources(stages, work.path)
    work.check_unclaimed([path for stage in stages for task in stage.tasks for path in task.call.outputs])
    work.state.mkdir(parents=True, exist_ok=True)
    with locked(work.state / "lock", work.path):
        work.recover()
        planned_calls = [task.call for stage in stages for task in stage.tasks]
        migrate_work_directory(work, planned_calls, conf, policy.settings_digests.user)
        if options.list:
            return _list(stages, policy)
        for stage, state in _states([stage for stage in stages if stage.number < options.stage], policy):
            if state != "done":
                raise UserError(f"stage {stage.number} ({stage.name}) is {state}; start with --stage {stage.number}")
        launcher.check([task.call for stage in chosen for task in stage.tasks])
        work.write_config(conf)
        work.write_versions()
        try:
            for stage in chosen:
                log.info(f"stage {stage.number}: {stage.name}")
                for task in stage.tasks:
                    _run_task(task, launcher, policy, options.force)
            work.fingerprints.save()
        finally:
            work.write_versions()
    if chosen[-1] is stages[-1] and (work.path / "results.json").exists():
        print(text_table(json.loads((work.path / "results.json").read_bytes())))
        print(f"Report: {work.path / 'report.html'}")
        if (work.path / "verifiers").is_dir():
            print(f"Models for sv verify: {work.path / 'verifiers'}/*")


def _run_task(task: Task, launcher: Launcher, policy: UpgradePolicy, force: bool) -> None:
    call, work, name = task.call, launcher.work, launcher.work.name(task.call)
    if force:
        work.forget(call)
    status = policy.get_status(call)
    if status.state == "done":
        policy.accept_outputs(call)
        log.info(f"  {name}: up to date")
        return
    if status.state == "kept":
        policy.accept_outputs(call, keep_reason=status.reason)
        log.warning(f"  {name}: kept, although {status.reason}; to rebuild it, move it away and run again")
        return
    if status.state == "ambiguous":
        raise UserError(
            f"{call.outputs[0]} is out of date, through your settings or the upgrade to sv {work.release}; "
            "to keep it, add --keep-models; to rebuild it, move it away and run again"
        )
    reason = f", because {status.reason}" if status.reason else ""
    log.info(f"  {name}: {call.step.script.stem}{reason}")
    if not force:
        policy.back_up_outputs(call)
    migrate_unfinished_outputs(call, work.fingerprints)
    key, start_time = call.key(work.fingerprints), time.perf_counter()
    with logging_to(work.log(call), task.command):
        log.debug(f"started with {', '.join(map(' '.join, get_versions().items()))}{reason}")
        work.fingerprints.save()
        launcher.run(call, task.command, key)
        policy.accept_outputs(call)
        log.debug(f"done in {time.perf_counter() - start_time:.1f} s")


def _list(stages: list[Stage], policy: UpgradePolicy) -> None:
    width = max(len(stage.name) for stage in stages)
    for stage, state in _states(stages, policy):
        print(f"{stage.number:>2}  {stage.name:<{width}}  {state}")


def _states(stages: list[Stage], policy: UpgradePolicy) -> Iterator[tuple[Stage, str]]:
    """A step is also stale if one that feeds it is still to run, unless only a release causes that and it is kept."""
    pending: dict[Path, str] = {}  # the state of each output that is still to be built
    for stage in stages:
        states = set()
        for _, call in stage.tasks:
            state = policy.get_status(call).state
            input_paths = [path for _, path in call.label_paths("input", "source")]
            input_states = {
                pending[output] for output in pending for path in input_paths if path.is_relative_to(output)
            }
            if state != "missing" and input_states - {"outdated"}:
                state = "stale"
            elif state in ("done", "kept") and input_states and not policy.is_protected(call):
                state = "outdated"
            if state not in ("done", "kept"):
                pending |= dict.fromkeys(call.outputs, state)
            states.add("stale" if state in ("outdated", "ambiguous") else state)
        yield stage, next((state for state in ("stale", "missing") if state in states), "done")
