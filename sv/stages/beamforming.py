"""Beamforming a data dir of arrays into packed mono audio."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import Field

from sv.errors import BadAudio, UserError, some, suggest
from sv.files.arrays import ArrayReader, Arrays
from sv.files.datadir import DataDir
from sv.files.models import read_arrays, read_description
from sv.files.tables import read_text
from sv.files.utterances import AudioOptions, Utterance
from sv.methods.beamforming.alignment import are_short, line_up
from sv.methods.beamforming.delay_sum import DelayAndSum
from sv.methods.beamforming.settings import Beamformer, MaskLayers
from sv.methods.networks.settings import Hardware
from sv.stages.archives import Dropping
from sv.stages.jobs import Jobs
from sv.stages.packing import Source, write_pack

log = logging.getLogger(__name__)

_NOT_LABELS = {"utt2array", "utt2mic", "utt2dur", "utt2num_frames", "utt2num_samples"}


class BeamformSettings(Dropping, AudioOptions, Hardware, Beamformer):
    sample_frequency: int | None = Field(None, ge=1000, le=384000, description="by default the model's, or 16000")


def beamform(
    folder: Path, out: Path, model: Path | None, without: Path | None, settings: BeamformSettings, jobs: Jobs
) -> None:
    if (settings.method == "delay-sum") == bool(model):
        raise UserError("method=gev and method=mvdr need --model, a folder from sv train-masks; delay-sum takes none")
    layers = MaskLayers.parse(read_description(model, "masks")) if model else MaskLayers()
    rate = settings.sample_frequency or layers.sample_frequency
    if model and rate != layers.sample_frequency:
        raise UserError(f"{model} works at {layers.sample_frequency} Hz, not at {rate} Hz")
    arrays, unwanted = Arrays(folder), set(re.findall(r"[^\s,;]+", read_text(without) if without else ""))
    _check_microphones(arrays, unwanted, without, rate, settings)

    def open_method() -> Callable[[np.ndarray], np.ndarray]:
        if not model:
            return DelayAndSum(settings.delay_sum, rate)
        from sv.methods.beamforming.masked import MaskBeamformer

        return MaskBeamformer(layers, read_arrays(model, "masks"), settings, settings)

    def open_source() -> Source:
        read, combine = ArrayReader(arrays, rate, settings), open_method()

        def source(array: Utterance) -> np.ndarray:
            listed = read.channels(array.id)
            # No trial may be lost, so an array with nothing better keeps its unwanted microphones.
            channels = read.live([each for each in listed if each.microphone not in unwanted]) or read.live(listed)
            if not channels:
                raise BadAudio("every channel is silent")
            lined = line_up(list(channels.values()), round(settings.max_offset * rate) * arrays.separate)
            del channels
            # One filter serves the whole recording, and the output would fade wherever its best channel is missing.
            if model and (short := are_short(lined, rate)).any():
                log.warning(f"{array.id}: leaving out {short.sum()} of {len(lined)} channels, which cover too little")
                lined = lined[~short]
            return lined[0] if len(lined) == 1 else combine(lined)

        return source

    if model:
        from sv.stages.extraction import network_jobs

        jobs = network_jobs(settings, jobs)
    packed = write_pack(open_source, arrays.utterances(), out, rate, settings.max_dropped, jobs, 2 if model else 0.4)
    DataDir(_common_tables(arrays) | packed.tables).subset(packed.utt2spk).write(out)


def _check_microphones(arrays: Arrays, unwanted: set[str], path: Path | None, rate: int, options: AudioOptions) -> None:
    """A data dir without arrays, or a name that matches nothing, would change nothing and pass unseen."""
    read, known, widest = ArrayReader(arrays, rate, options), set[str](), 0
    for name in arrays.members:
        with suppress(BadAudio):  # It is dropped or reported in its turn.
            microphones = {channel.microphone for channel in read.channels(name)}
            known, widest = known | microphones, max(widest, len(microphones))
        if widest > 1 and (unwanted <= known or not arrays.separate):
            break
    if widest == 1:
        raise UserError(f"{arrays.folder} has only single channels; group each array's files in a table utt2array")
    if known and (unknown := sorted(unwanted - known)):
        problem = f"{path}: {arrays.folder} has no microphone {some(unknown)}; {suggest(unknown[0], known)}"
        if not unwanted & known:
            raise UserError(problem)
        log.warning(problem)  # The list may come from a room with more microphones.


def _common_tables(arrays: Arrays) -> dict[str, dict[str, str]]:
    """The speakers' tables, and the labels on which an array's members agree."""
    tables = {name: table for name, table in arrays.data.tables.items() if name == "spk2gender"}
    for name, table in arrays.data.tables.items():
        if name == "text" or (name.startswith("utt2") and name not in _NOT_LABELS):
            values = {array: {table.get(each.id) for each in members} for array, members in arrays.members.items()}
            tables[name] = {array: value for array, (value, *more) in values.items() if value is not None and not more}
    return {name: table for name, table in tables.items() if table}
