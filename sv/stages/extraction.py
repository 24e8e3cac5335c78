"""Embeddings for a data dir, from a network or an i-vector extractor."""

import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from sv.errors import BadAudio, UserError, some
from sv.files.audio import find_audio
from sv.files.datadir import DataDir
from sv.files.models import read_arrays, read_description
from sv.files.tables import write_table
from sv.files.utterances import AudioOptions, Utterance
from sv.methods.networks.settings import Architecture, Device, Hardware
from sv.methods.processor import choose_processor
from sv.settings import Share
from sv.stages.archives import Compute, Dropping, Entries, compute_tables
from sv.stages.data import file_id
from sv.stages.extraction_inputs import AudioInputs, StoredInputs, open_inputs
from sv.stages.frames import Marked
from sv.stages.ivector_model import is_ivector_model, load_ivector_model
from sv.stages.ivectors import IvectorInference
from sv.stages.jobs import Jobs
from sv.stages.speech import (
    BANDWIDTH_TABLE,
    UNDETECTED_TABLE,
    SpeechMeasurements,
    SpeechSelectionSettings,
    warn_about_undetected,
)

log = logging.getLogger(__name__)

WORKER_STARTUP_SECONDS = 2

Inference = Callable[[Iterable[Marked]], list[np.ndarray]]


class ExtractSettings(SpeechSelectionSettings, Dropping, AudioOptions):
    device: Device = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16", "int8"] = Field(
        "auto", description="auto uses 16 bits where the hardware computes in them"
    )
    min_cosine: Share = Field(0.99, description="int8: of each checked embedding with its float32 one")


def extract(
    model: Path, folder: Path, out: Path, posteriors: Path | None, settings: ExtractSettings, jobs: Jobs
) -> None:
    data = _read_data(folder)
    infer: Inference
    if is_ivector_model(model):
        ivectors = load_ivector_model(model)
        front_end = ivectors.description.features
        inputs = open_inputs(folder, data, front_end, settings, settings, has_posteriors=bool(posteriors))
        if isinstance(inputs, StoredInputs):
            inputs.frames.require(ivectors.subspace.gaussians.dim, ivectors.description.origin, model)
        infer = IvectorInference(ivectors, posteriors, choose_processor(settings.device, jobs.count))
        jobs = replace(jobs, count=1, min_shards=1)
    elif posteriors:
        raise UserError(f"{model} is a network, and takes no --posteriors")
    else:
        from sv.stages.embedding import NetworkInference

        architecture = Architecture.parse(read_description(model, "model"))
        front_end = architecture.features
        hardware = Hardware(
            device=settings.device, precision="float32" if settings.precision == "int8" else settings.precision
        )
        inputs, jobs = open_inputs(folder, data, front_end, settings, settings), network_jobs(hardware, jobs)
        infer = network = NetworkInference(architecture, partial(read_arrays, model, "model"), hardware)
        if settings.precision == "int8":
            shuffled = sorted(inputs.utterances, key=lambda utterance: zlib.crc32(utterance.id.encode()))
            network.quantise(_read_usable(inputs, shuffled, {}, {}), settings.min_cosine)

    prepare = partial(_embed_shard, infer, inputs)
    tables = compute_tables(prepare, inputs.utterances, out, settings.max_dropped, jobs, WORKER_STARTUP_SECONDS)
    tables["utt2spk"] = {key: data.utt2spk[key] for key in tables["embeddings.scp"]}
    unmeasured_ids = tables["utt2spk"].keys() - tables.get(BANDWIDTH_TABLE, {}).keys()
    if unmeasured_ids and (BANDWIDTH_TABLE in tables or (front_end and not posteriors)):
        log.warning(f"{BANDWIDTH_TABLE} is not written: there is no readable audio for {some(sorted(unmeasured_ids))}")
        tables.pop(BANDWIDTH_TABLE, None)
    warn_about_undetected(tables.get(UNDETECTED_TABLE, {}))
    for name, table in tables.items():
        write_table(out / name, table)


def network_jobs(hardware: Hardware, jobs: Jobs) -> Jobs:
    """Few processes share a GPU, because each holds its own CUDA context. Its shards are large, to fill batches."""
    from sv.methods.networks.hardware import choose_device

    on_gpu = jobs.array.gpus if jobs.array else choose_device(hardware).type == "cuda"
    return replace(jobs, count=min(jobs.count, 4), min_shards=1) if on_gpu else jobs


def _read_data(directory: Path) -> DataDir:
    """Read a data dir, or scan a directory of audio. A file outside every subdirectory is its own speaker."""
    if not directory.is_dir() or any((directory / name).exists() for name in ("utt2spk", "wav.scp", "feats.scp")):
        return DataDir.read(directory)
    utterances = []
    for path in find_audio(directory):
        utterance_id = file_id(path, directory)
        utterances.append(Utterance(utterance_id, utterance_id.partition("/")[0], str(path.absolute())))
    return DataDir.of(utterances)


def _embed_shard(infer: Inference, inputs: AudioInputs | StoredInputs, shard: Sequence[Utterance]) -> Compute:
    """Compute the shard's embeddings in batches, and return the lookup that `compute_tables` needs."""
    measurements: dict[str, SpeechMeasurements] = {}
    failures: dict[str, BadAudio] = {}
    vectors = infer(_read_usable(inputs, shard, measurements, failures))
    embeddings = dict(zip(measurements, vectors, strict=True))

    def get_entries(utterance: Utterance) -> Entries:
        if utterance.id in failures:
            raise failures[utterance.id]
        return {"embeddings.scp": embeddings[utterance.id], **measurements[utterance.id].to_entries()}

    return get_entries


def _read_usable(
    inputs: AudioInputs | StoredInputs,
    utterances: Iterable[Utterance],
    measurements: dict[str, SpeechMeasurements],
    failures: dict[str, BadAudio],
) -> Iterator[Marked]:
    """Yield the features of the usable `utterances`, and record each utterance in `measurements` or `failures`."""
    read = inputs.open_reader()
    for utterance in utterances:
        try:
            marked, measurements[utterance.id] = read(utterance)
        except BadAudio as error:
            failures[utterance.id] = error
        else:
            yield marked
