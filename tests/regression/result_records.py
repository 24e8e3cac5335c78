"""Each packaged step's recorded results and defaults, in tests/fixtures/result_versions.

`python -m tests.regression.result_records [STEP ...]` adds new steps, cases and defaults. It replaces recorded
results or defaults only if the step's RESULT_VERSION is greater than the recorded one.
"""

import argparse
import json
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.regression.commands import run_command
from tests.regression.step_cases import CASES, find_missing_module
from tests.regression.step_inputs import write_step_inputs
from tests.regression.step_scripts import StepScript, list_step_scripts
from tests.regression.summaries import compare_summaries, summarize_directory

RECORD_DIRECTORY = Path(__file__).parent.parent / "fixtures/result_versions"
RECORD_COMMAND = "python -m tests.regression.result_records"
MAX_REPORTED_DIFFERENCES = 12


def get_record_path(step_name):
    return RECORD_DIRECTORY / f"{step_name}.json"


def read_record(step_name):
    if not get_record_path(step_name).exists():
        return None
    return json.loads(get_record_path(step_name).read_text())


def format_json(value, depth=0):
    """Put each default and each summary entry on one line, for readable diffs."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value)
    indent = " " * depth
    lines = [f"{indent} {json.dumps(key)}: {format_json(item, depth + 1)}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def write_record(step_name, record):
    get_record_path(step_name).parent.mkdir(parents=True, exist_ok=True)
    get_record_path(step_name).write_text(format_json(record) + "\n")


def compute_record(step_name, job_count=1):
    """Run the step's cases in the current directory, which write_step_inputs has filled."""
    script, results = StepScript(list_step_scripts()[step_name]), {}
    for case_name, case in CASES[step_name].items():
        output_directory = Path("outputs", step_name, case_name)
        command = f"{step_name} {case.arguments.replace('OUT', output_directory.as_posix())}"
        if "jobs" in script.parameters:
            command += f" --jobs {job_count}"
        run_command(command)
        results[case_name] = summarize_directory(output_directory, case.canonicalize)
        if not results[case_name]:
            raise ValueError(f"sv {command} wrote no file in {output_directory}")
    return {"version": script.result_version, "defaults": script.get_defaults(), "results": results}


def compare_records(step_name, expected, actual):
    """Return the differences that require a new result version. New defaults and new cases do not."""
    differences = []
    for name, default in expected["defaults"].items():
        if name not in actual["defaults"]:
            differences.append(f"default of {name}: removed")
        elif actual["defaults"][name] != default:
            differences.append(f"default of {name}: recorded {default!r}, now {actual['defaults'][name]!r}")
    for name, summary in expected["results"].items():
        if name not in actual["results"]:
            differences.append(f"case {name}: removed")
            continue
        messages = compare_summaries(summary, actual["results"][name], CASES[step_name][name].tolerance)
        differences += [f"case {name}: {message}" for message in messages]
    return differences


def find_version_error(step_name, expected, actual):
    """Return a message if the declared version is inconsistent with the record `expected`, otherwise None."""
    if actual["version"] < expected["version"]:
        return f"{step_name}: RESULT_VERSION = {actual['version']} is less than the recorded {expected['version']}"
    if actual["version"] > expected["version"]:
        return None
    differences = compare_records(step_name, expected, actual)
    if not differences:
        return None
    return "\n  ".join(
        [
            f"{step_name}: {len(differences)} results or defaults changed under RESULT_VERSION = {actual['version']}",
            *differences[:MAX_REPORTED_DIFFERENCES],
            "Users' existing outputs would wrongly remain up to date. Revert the change, or raise RESULT_VERSION in"
            f" the step's script and then run: {RECORD_COMMAND} {step_name}",
        ]
    )


def find_record_error(step_name, expected, actual):
    """Return a message unless `expected` is a complete and matching record of the declared version."""
    if expected and (error := find_version_error(step_name, expected, actual)):
        return error
    if not expected or expected["version"] != actual["version"] or actual["results"].keys() - expected["results"]:
        return f"{step_name}: version {actual['version']} is not fully recorded; run: {RECORD_COMMAND} {step_name}"
    return None


def update_record(step_name, actual):
    """Write the record and return None, or leave it unchanged and return an error message."""
    expected = read_record(step_name)
    if expected and (error := find_version_error(step_name, expected, actual)):
        return error
    if expected and expected["version"] == actual["version"]:
        # Keep the recorded numbers, so that differences within the tolerance cannot accumulate.
        results = {name: summary | expected["results"].get(name, {}) for name, summary in actual["results"].items()}
        actual = actual | {"results": results}
    if actual != expected:
        write_record(step_name, actual)
        print(f"{step_name}: recorded version {actual['version']}")
    return None


def main():
    parser = argparse.ArgumentParser(RECORD_COMMAND, description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="default: every step that has a case")
    step_names, errors = parser.parse_args().steps or list(CASES), []
    if unknown_names := set(step_names) - CASES.keys():
        parser.error(f"tests/regression/step_cases.py has no case for {', '.join(sorted(unknown_names))}")
    with TemporaryDirectory() as directory, chdir(directory):
        write_step_inputs()
        for step_name in step_names:
            if module := find_missing_module(step_name):
                errors.append(f"{step_name}: not recorded, because {module} is not installed")
            elif error := update_record(step_name, compute_record(step_name)):
                errors.append(f"refusing to overwrite the record of {error}")
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
