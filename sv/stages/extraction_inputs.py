"""What `sv extract` reads for each utterance: stored features if they fit the request, and otherwise the audio."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sv.errors import BadAudio, UserError
from sv.files.datadir import DataDir
from sv.files.tables import read_table
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from sv.methods.features.bandwidth import measure_bandwidth
from sv.methods.features.settings import FrontEnd
from sv.stages.features import find_matching_features
from sv.stages.frames import Frames, Marked
from sv.stages.speech import (
    BANDWIDTH_TABLE,
    NO_SPEECH_MESSAGE,
    UNDETECTED_TABLE,
    SpeechFrontEnd,
    SpeechMeasurements,
    SpeechSelectionSettings,
)

log = logging.getLogger(__name__)

Reader = Callable[[Utterance], tuple[Marked, SpeechMeasurements]]


class AudioInputs:
    def __init__(
        self, directory: Path, data: DataDir, front_end: FrontEnd, audio: AudioOptions, speech: SpeechSelectionSettings
    ) -> None:
        self.utterances, self._front_end, self._speech_settings = data.utterances(), front_end, speech
        self._directory, self._audio_options = directory, audio

    def open_reader(self) -> Reader:
        """A reader caches audio and work buffers, so it is created where the shard runs."""
        read_samples = UtteranceReader(self._directory, self._front_end.sample_frequency, self._audio_options)
        front_end = SpeechFrontEnd(self._front_end, self._speech_settings)
        return lambda utterance: front_end.compute_features(utterance.id, read_samples(utterance))


class StoredInputs:
    """The bandwidth comes from the data dir's utt2bandwidth, or else from its audio if `audio` is given."""

    def __init__(
        self, frames: Frames, front_end: FrontEnd | None, audio: AudioOptions | None, speech: SpeechSelectionSettings
    ) -> None:
        self.frames, self._front_end, self._audio_options, self._speech_settings = frames, front_end, audio, speech
        self.utterances = frames.utterances()
        if audio:
            self.utterances = sorted(frames.data.utterances(), key=lambda utterance: utterance.id)
        undetected_path = frames.folder / UNDETECTED_TABLE
        self._undetected_ids = set(read_table(undetected_path)) if undetected_path.is_file() else set()

    def open_reader(self) -> Reader:
        read_samples = None
        if self._front_end and self._audio_options:
            read_samples = UtteranceReader(self.frames.folder, self._front_end.sample_frequency, self._audio_options)
        return partial(self._read, read_samples)

    def _read(self, read_samples: UtteranceReader | None, utterance: Utterance) -> tuple[Marked, SpeechMeasurements]:
        is_undetected = self._speech_settings.speech_detector != "none" and utterance.id in self._undetected_ids
        if is_undetected and not self._speech_settings.keep_undetected:
            raise BadAudio(NO_SPEECH_MESSAGE)
        marked = self.frames.marked(utterance.id)
        speech_seconds = self._front_end.count_seconds(len(marked.speech)) if self._front_end else None
        return marked, SpeechMeasurements(speech_seconds, self._find_bandwidth(read_samples, utterance), is_undetected)

    def _find_bandwidth(self, read_samples: UtteranceReader | None, utterance: Utterance) -> float | None:
        if stored_value := self.frames.data.tables.get(BANDWIDTH_TABLE, {}).get(utterance.id):
            try:
                return float(stored_value)
            except ValueError:
                path = self.frames.folder / BANDWIDTH_TABLE
                raise UserError(f"{path}: expected a number of Hz for {utterance.id}, not {stored_value!r}") from None
        if not read_samples:
            return None
        try:
            return measure_bandwidth(read_samples(utterance), read_samples.rate)
        except UserError as error:  # Stored features remain usable when their audio is not.
            log.debug(f"no bandwidth for {utterance.id}: {error}")
            return None


def open_inputs(
    directory: Path,
    data: DataDir,
    front_end: FrontEnd | None,
    audio: AudioOptions,
    speech: SpeechSelectionSettings,
    has_posteriors: bool = False,
) -> AudioInputs | StoredInputs:
    """Choose the inputs of a model with `front_end`, which is None if the model cannot start from audio.

    Posteriors belong to fixed frames, so with `has_posteriors` the detector must not remove any, and stored features
    are used without reading their audio.
    """
    if not front_end:
        return StoredInputs(Frames(directory, data), None, None, speech)
    front_end = front_end.without_dither()
    if has_posteriors:
        speech = SpeechSelectionSettings(speech_detector="none")
    stored = find_matching_features(data, directory, front_end, audio.channel)
    if not stored:
        log.debug("reading the audio")
        return AudioInputs(directory, data, front_end, audio, speech)
    if has_posteriors:
        return StoredInputs(Frames(directory, data), front_end, None, speech)
    has_audio = "wav.scp" in data.tables
    audio = audio.model_copy(update=stored.model_dump(include={"channel", "allow_upsample"}))
    if stored.speech_detector != speech.speech_detector:
        if has_audio:
            log.debug(f"reading the audio, because the features have speech_detector={stored.speech_detector}")
            return AudioInputs(directory, data, front_end, audio, speech)
        log.warning(
            f"{directory} has no wav.scp, so speech_detector={speech.speech_detector} cannot apply; "
            f"its features were made with speech_detector={stored.speech_detector}"
        )
    log.debug("reading the stored features")
    return StoredInputs(Frames(directory, data), front_end, audio if has_audio else None, speech)
