"""Quick checks that run before any long stage."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from sv.errors import BadAudio, UserError, some
from sv.files.ark import files_named, find_ark, split_location
from sv.files.audio import find_audio
from sv.files.datadir import DataDir
from sv.files.ids import composed
from sv.files.trials import needed_utterances, read_labelled_trials
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from sv.methods.features.pipeline import FeaturePipeline
from sv.methods.features.settings import FrontEnd
from sv.methods.networks.settings import Architecture, Hardware, Network
from sv.stages.packing import Rate

TRIES = 5  # files of one kind; a bad one alone does not show that its kind cannot be read


class CheckSettings(AudioOptions, Rate):
    pass


class Setup(Hardware):
    features: FrontEnd
    network: Network | None = None
    int8: bool = False


def check_setup(sounds: Sequence[Path], settings: Setup) -> str:
    """Try what later stages will need. Returns a summary."""
    FeaturePipeline(settings.features)
    if settings.device.startswith("cuda"):
        from sv.methods.networks.hardware import choose_device

        choose_device(settings)
    if settings.network:
        from sv.methods.networks.catalogue import build_network

        build_network(Architecture(features=settings.features, network=settings.network))
    if settings.int8:
        from sv.methods.networks.quantising import require_int8

        require_int8(settings.network.kind if settings.network else "resnet", "cpu")
    return f"{settings.features.dim} features; {sum(len(find_audio(folder)) for folder in sounds)} sounds"


def check_disjoint(train: DataDir, test: DataDir) -> None:
    speakers = [set(map(composed, set(data.utt2spk.values()))) for data in (train, test)]
    if shared := speakers[0] & speakers[1]:
        raise UserError(f"speakers are in both the training and the evaluation set: {some(sorted(shared))}")
    audio = [{(u.source, u.start, u.end, u.channel) for u in data.utterances()} for data in (train, test)]
    if shared := {source for source, *_ in audio[0] & audio[1]}:
        raise UserError(f"audio is in both the training and the evaluation set: {some(sorted(shared))}")


def check_files(data: DataDir, folder: Path) -> None:
    for name, table in data.tables.items():
        if name.endswith(".scp"):
            paths = files_named(place for place in table.values() if not place.endswith("|"))
            if missing := [path for path in _unlisted(paths) if not find_ark(path, folder).exists()]:
                raise UserError(f"{folder / name} names files that do not exist: {some(sorted(missing))}")


def _unlisted(paths: Iterable[str]) -> Iterator[str]:
    """Those that their folder does not list as files. One listing is far faster than asking for each file."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path[: path.rfind("/") + 1]].append(path)
    for folder, own in by_folder.items():
        listed = set()
        with suppress(OSError, ValueError):
            listed = {folder + entry.name for entry in os.scandir(folder or ".") if entry.is_file()}
        yield from filterfalse(listed.__contains__, own)


def check_decoding(data: DataDir, folder: Path, settings: CheckSettings) -> None:
    """Read one file of each kind, which also tries the channel, the rate and any command."""
    kinds: dict[str, list[Utterance]] = {}
    for utterance in data.utterances():
        source = utterance.source
        kind = "|" if source.endswith("|") else split_location(source)[0].rpartition(".")[2].lower()
        kinds.setdefault(kind if len(kind) < 5 else "", []).append(utterance)
    read = UtteranceReader(folder, settings.sample_frequency, settings)
    for utterances in kinds.values():
        errors = []
        for utterance in utterances[:: -(-len(utterances) // TRIES)]:
            try:
                read(utterance)
                break
            except BadAudio as error:
                errors.append(str(error))
        else:
            if len(errors) > 2 or len(kinds) == 1:
                raise UserError(f"{folder}: {errors[0]}")


def check_trials(path: Path, data: DataDir, folder: Path, enrolments: Path | None) -> str:
    """Make sure that the trials can be scored and evaluated on this data. Returns a summary."""
    trials = read_labelled_trials(path)
    if trials["target"].n_unique() < 2:
        raise UserError(f"{path}: evaluation needs trials labelled as targets and as non-targets")
    needed_utterances(trials, path, enrolments, data.utt2spk, folder)
    return f"{len(trials)} trials, {trials['target'].sum()} of them targets"
