#!/usr/bin/env python3
from dataclasses import asdict
from json import dumps

from sv.runner.step import run
from sv.stages.model_registry import NAMED_MODELS, format_model_table
from sv.stages.named_models import DEFAULT_MODEL, get_cache_directory

RESULT_VERSION = 1


def main(*, json: bool = False) -> None:
    """List the published models that can be given by name in place of a model directory."""
    if json:
        print(dumps([{"name": name, **asdict(model)} for name, model in NAMED_MODELS.items()]))
        return
    print(format_model_table())
    print(f"\nThe default is {DEFAULT_MODEL}. A model is downloaded at its first use, into {get_cache_directory()}.")
    print("Measured error rates are from sv. Published ones are from the model's authors, on other trials.")


if __name__ == "__main__":
    run(main)
