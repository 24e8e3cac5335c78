#!/usr/bin/env python3
from sv.runner.step import OutputDir, Source, run
from sv.stages.importing import import_model
from sv.stages.named_models import resolve_import_source

RESULT_VERSION = 1
KEEP_ON_UPGRADE = True


def main(source: Source, model: OutputDir) -> None:
    """Make a model directory from 3D-Speaker's CAM++, or WeSpeaker's ResNet, ECAPA-TDNN or CAM++.

    SOURCE is a checkpoint file, a directory with one checkpoint, a name from sv models, or a repository on
    the Hugging Face hub, such as Wespeaker/wespeaker-voxceleb-resnet34-LM. A WeSpeaker checkpoint needs its
    YAML configuration beside it. A model directory is copied.
    """
    import_model(resolve_import_source(source), model)


if __name__ == "__main__":
    run(main)
