"""A packaged config passes the recorded arguments and settings to every step."""

import pytest

from tests.regression.plans import (
    RECORD_COMMAND,
    compute_plan,
    format_difference,
    list_plans,
    list_recorded_names,
    read_record,
)

PLANS = list_plans()


@pytest.mark.parametrize("name", PLANS)
def test_plan_matches_record(name):
    difference = format_difference(name, read_record(name), compute_plan(*PLANS[name]))
    if difference:
        advice = f"A changed command reruns in users' work directories. If that is intended, run: {RECORD_COMMAND}"
        pytest.fail(f"{difference}\n{advice}", pytrace=False)


def test_every_recorded_config_still_exists():
    assert not list_recorded_names() - PLANS.keys(), f"if the removal is intended, run: {RECORD_COMMAND}"


def test_difference_names_step_and_changed_setting():
    name = "conf/models/xvector"
    recipe, arguments = PLANS[name]
    plan = compute_plan(recipe, f"{arguments} extractors.xvector.training.steps=7")
    difference = format_difference(name, compute_plan(recipe, arguments), plan)
    added_lines = [line for line in difference.splitlines() if line.startswith("+ ")]
    assert added_lines == ["+    train-extractor: training.steps=7"]
