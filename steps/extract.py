#!/usr/bin/env python3
from sv.runner.step import Input, Jobs, OutputDir, Source, run
from sv.stages.extraction import ExtractSettings, extract
from sv.stages.named_models import resolve_model
from sv.stages.packed_model import has_condition_calibration

RESULT_VERSION = 2


def main(
    model: Source,
    data_dir: Input,
    out_dir: OutputDir,
    settings: ExtractSettings,
    jobs: Jobs,
    *,
    posteriors: Input | None = None,
) -> None:
    """Compute an embedding for each utterance, into OUT_DIR/embeddings.scp.

    MODEL is a name from sv models, a network, an i-vector extractor, or a Kaldi directory with final.ie and final.ubm.
    DATA_DIR is a data dir or a directory of audio files, whose subdirectories are then taken as speakers.
    OUT_DIR/utt2dur has the seconds of speech, and OUT_DIR/utt2bandwidth the bandwidth in Hz.
    allow_upsample is true by default for a model whose calibration accounts for the bandwidth, such as campplus.
    An extractor that was trained on senones needs the data's --posteriors, and uses no speech detector.
    """
    model = resolve_model(model)
    if "allow_upsample" not in settings.model_fields_set and has_condition_calibration(model):
        settings = settings.model_copy(update={"allow_upsample": True})
    extract(model, data_dir, out_dir, posteriors, settings, jobs)


if __name__ == "__main__":
    run(main)
