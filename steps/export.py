#!/usr/bin/env python3
from sv.runner.step import OutputFile, Source, run
from sv.stages.named_models import resolve_model

RESULT_VERSION = 1


def main(model: Source, onnx_file: OutputFile) -> None:
    """Write a network and its front end as ONNX, from samples of any length to the embedding.

    MODEL is a model directory, or a name from sv models.
    """
    from sv.stages.exporting import export_model  # Importing torch takes a second.

    export_model(resolve_model(model), onnx_file)


if __name__ == "__main__":
    run(main)
