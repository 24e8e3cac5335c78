"""Simulated copies of labeled speech, and trials between them, for calibration."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from sv.errors import BadAudio
from sv.files.datadir import DataDir
from sv.files.tables import write_table
from sv.files.trials import write_trials
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from sv.methods.augment import Augmentation, Augmenter, Decibels, change_speed
from sv.methods.degradation import TELEPHONE_RATE, ColoredNoise, apply_telephone_channel, limit_bandwidth
from sv.methods.features.bandwidth import measure_bandwidth
from sv.methods.features.pipeline import FeaturePipeline
from sv.methods.features.settings import FrontEnd
from sv.settings import Share
from sv.stages.augment import SoundFolders, open_augmenter
from sv.stages.condition_trials import CalibrationRecording, Channel, draw_condition_trials, draw_trials
from sv.stages.jobs import Jobs
from sv.stages.packing import Rate, Source, write_pack
from sv.stages.speech import SpeechDetectorSettings, SpeechSelectionSettings, select_speech
from sv.stages.trials import TrialSettings, find_sessions

log = logging.getLogger(__name__)

CONDITION_TRIALS, ENROLLMENTS, SESSIONS = "condition-trials", "enrollments", "utt2session"

PLAIN_CUT_PROBABILITY = 0.5
# Of degraded copies. Most have one degradation, so that each condition is well represented without the others.
CUT_PROBABILITY = 0.35
CHANNEL_PROBABILITIES: dict[Channel, float] = {"original": 0.6, "resampled": 0.17, "telephone": 0.16, "lowpass": 0.07}
LOWPASS_RANGE = 4000, 7000  # Hz
MIN_SPEECH_SECONDS = 0.3  # of a degraded copy
MAX_COPIES_PER_UTTERANCE = 3  # degraded ones
MAX_ATTEMPTS = 3  # A random cut may hold no detectable speech.
MAX_DROPPED = 0.5


class ConditionSimulationSettings(TrialSettings):
    condition_copies: NonNegativeInt = Field(
        30, description="short, narrow-band or noisy copies for each speaker; at most 3 per utterance"
    )
    # The calibration cannot observe noise, so frequent or loud noise would bias it on the data as recorded.
    noise_probability: Share = Field(0.1, description="that such a copy gets noise or another corruption")
    noise_snrs: Decibels = Field([10, 15, 20, 25], description="dB, of that noise")


class Simulation(ConditionSimulationSettings):
    copies: int = Field(30, ge=2, description="for each speaker, from their utterances in turn")
    min_duration: PositiveFloat = Field(2.0, description="seconds; half of the copies are cut to a random length")
    corrupted: Share | None = Field(None, description="share of copies; null is those of speakers with one session")
    drift: float = Field(0.02, ge=0, le=0.1, description="spread of the speed of a one-session speaker's copies")


class CopyAudioSettings(SpeechDetectorSettings, AudioOptions, Rate):
    screens: list[FrontEnd] = Field([], description="copies in which these front ends find no speech are left out")


class SimulationSettings(CopyAudioSettings, Simulation):
    pass


def simulate_trials(
    data_directory: Path, output_directory: Path, sounds: SoundFolders, settings: SimulationSettings, jobs: Jobs
) -> None:
    """A speaker's target trials cross sessions. With only one, they cross utterances, and each side gets another
    channel and a slightly different speed. No quality measure can see the latter, as none sees a real session's.
    """
    data, rng = DataDir.read(data_directory), np.random.default_rng(settings.seed)
    originals = list_recordings(data)
    single_session_speakers = find_single_session_speakers(originals)
    if count := len(single_session_speakers):
        log.warning(f"{count} of the {len(data.spk2utt)} speakers have one session, so their target trials share it")
    for index, original in enumerate(originals):
        if original.source.speaker in single_session_speakers:
            originals[index] = original._replace(group=original.id, is_corrupted=True, speed_deviation=settings.drift)
    copies = _plan_plain_copies(originals, settings, rng) + plan_degraded_copies(originals, settings, rng)
    packed = write_copies(copies, data_directory, output_directory, sounds, settings, settings, jobs)
    copies, genders = [copy for copy in copies if copy.id in packed.utt2spk], data.tables.get("spk2gender", {})
    tables = packed.tables | {SESSIONS: {copy.id: copy.session for copy in copies}}
    if genders:
        tables["spk2gender"] = genders
    DataDir(tables).subset(packed.utt2spk).write(output_directory)
    plain_copies = [copy for copy in copies if not copy.is_degraded]
    write_trials(output_directory / "trials", draw_trials(plain_copies, genders, settings))
    trials, models = draw_condition_trials(copies, genders, settings)
    write_trials(output_directory / CONDITION_TRIALS, trials)
    write_table(output_directory / ENROLLMENTS, {model: " ".join(ids) for model, ids in models.items()})


def list_recordings(data: DataDir) -> list[CalibrationRecording]:
    sessions, recordings = find_sessions(data), []
    for utterance in data.utterances():
        session = f"{utterance.speaker}:{sessions[utterance.id]}"
        recordings.append(CalibrationRecording(utterance.id, utterance, session, group=session))
    return recordings


def find_single_session_speakers(recordings: Sequence[CalibrationRecording]) -> set[str]:
    sessions = defaultdict(set)
    for recording in recordings:
        sessions[recording.source.speaker].add(recording.session)
    return {speaker for speaker, names in sessions.items() if len(names) == 1}


def plan_degraded_copies(
    originals: Sequence[CalibrationRecording], settings: ConditionSimulationSettings, rng: np.random.Generator
) -> list[CalibrationRecording]:
    """Return copies that are each short, band-limited or corrupted, or several of these."""
    channels, copies = list(CHANNEL_PROBABILITIES), []
    for number, original in _cycle_originals(originals, settings.condition_copies, MAX_COPIES_PER_UTTERANCE, rng):
        is_cut, is_corrupted, channel = False, False, channels[0]
        while not is_cut and not is_corrupted and channel == "original":
            is_cut, is_corrupted = rng.random() < CUT_PROBABILITY, rng.random() < settings.noise_probability
            channel = channels[rng.choice(len(channels), p=list(CHANNEL_PROBABILITIES.values()))]
        copy = original._replace(
            id=f"{original.id}-degraded{number}",
            min_seconds=MIN_SPEECH_SECONDS if is_cut else None,
            channel=channel,
            is_corrupted=is_corrupted or original.is_corrupted,
            is_degraded=True,
        )
        copies.append(copy)
    return copies


def _plan_plain_copies(
    originals: Sequence[CalibrationRecording], settings: Simulation, rng: np.random.Generator
) -> list[CalibrationRecording]:
    copies = []
    for number, original in _cycle_originals(originals, settings.copies, settings.copies, rng):
        copy = original._replace(id=f"{original.id}-copy{number}")
        if rng.random() < PLAIN_CUT_PROBABILITY:
            copy = copy._replace(min_seconds=settings.min_duration)
        if settings.corrupted is not None:
            copy = copy._replace(is_corrupted=rng.random() < settings.corrupted)
        copies.append(copy)
    return copies


def _cycle_originals(
    originals: Sequence[CalibrationRecording], count: int, max_repeats: int, rng: np.random.Generator
) -> list[tuple[int, CalibrationRecording]]:
    """Return up to `count` recordings of each speaker, numbered from 1, taking the speaker's in turn."""
    by_speaker = defaultdict(list)
    for original in originals:
        by_speaker[original.source.speaker].append(original)
    selected = []
    for recordings in by_speaker.values():
        indices = np.resize(rng.permutation(len(recordings)), min(count, max_repeats * len(recordings)))
        selected += [(number, recordings[index]) for number, index in enumerate(indices, 1)]
    return selected


def write_copies(
    copies: Sequence[CalibrationRecording],
    data_directory: Path,
    output_directory: Path,
    sounds: SoundFolders,
    settings: CopyAudioSettings,
    simulation: ConditionSimulationSettings,
    jobs: Jobs,
) -> DataDir:
    """Write the audio archives of `copies`, and return the data dir of those that hold speech."""
    rate, copies_by_id = settings.sample_frequency, {copy.id: copy for copy in copies}
    has_corrupted_copy = any(copy.is_corrupted for copy in copies)
    augmenter = open_augmenter(Augmentation(probability=float(has_corrupted_copy)), sounds, rate)

    def open_source() -> Source:
        read = UtteranceReader(data_directory, rate, settings)
        simulator = CopySimulator(augmenter, simulation.noise_snrs, settings)

        def simulate_copy(utterance: Utterance) -> np.ndarray:
            rng = np.random.default_rng([simulation.seed, zlib.crc32(utterance.id.encode())])
            return simulator.simulate(copies_by_id[utterance.id], read(utterance), rng)

        return simulate_copy

    utterances = sorted((copy.source._replace(id=copy.id) for copy in copies), key=lambda utterance: utterance.source)
    return write_pack(open_source, utterances, output_directory, rate, MAX_DROPPED, jobs, 0.5)


class CopySimulator:
    """Computes the audio of planned copies. Degraded copies get generated noise if `augmenter` has no noise."""

    def __init__(self, augmenter: Augmenter, noise_snrs: list[float], settings: CopyAudioSettings) -> None:
        self._rate, self._detector = settings.sample_frequency, settings.speech_detector
        self._pipelines = list(map(FeaturePipeline, settings.screens))
        self._plain_augmenter = augmenter
        sources = {"noise": ColoredNoise(self._rate), **augmenter.sounds}
        self._degrading_augmenter = Augmenter(Augmentation(probability=1, noise_snrs=noise_snrs), sources, self._rate)

    def simulate(self, copy: CalibrationRecording, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Raise BadAudio if no attempt holds speech. As in a recipe, a plain copy need not pass the detector."""
        selection = SpeechSelectionSettings(speech_detector=self._detector, keep_undetected=not copy.is_degraded)
        speech = select_speech(samples, self._rate, selection)[0]
        bandwidth = measure_bandwidth(speech, self._rate)
        for _ in range(MAX_ATTEMPTS):
            simulated = samples if copy.min_seconds is None else self._cut_speech(speech, copy, rng)
            simulated = self._transmit_speech(simulated, bandwidth, copy, rng)
            try:
                detected = select_speech(simulated, self._rate, selection)[0]
                for pipeline in self._pipelines:
                    pipeline(detected)
            except BadAudio as error:
                failure = error
            else:
                return simulated
        raise failure

    def _cut_speech(self, speech: np.ndarray, copy: CalibrationRecording, rng: np.random.Generator) -> np.ndarray:
        """The duration of a degraded copy is log-uniform, because scores change fastest at the short end."""
        assert copy.min_seconds
        min_count = min(len(speech), round(copy.min_seconds * self._rate))
        if copy.is_degraded:
            sample_count = round(min_count * (len(speech) / min_count) ** rng.random())
        else:
            sample_count = int(rng.integers(min_count, len(speech) + 1))
        return speech[rng.integers(len(speech) - sample_count + 1) :][:sample_count]

    def _transmit_speech(
        self, samples: np.ndarray, bandwidth: float, copy: CalibrationRecording, rng: np.random.Generator
    ) -> np.ndarray:
        """Apply the speed change, the corruption and the channel to `samples`, whose speech has `bandwidth` Hz."""
        samples = change_speed(samples, np.exp(copy.speed_deviation * rng.standard_normal()))
        if copy.is_corrupted:
            augment = self._degrading_augmenter if copy.is_degraded else self._plain_augmenter
            # Noise above the band of the speech would make the calibration cover a bandwidth that the data lacks.
            samples = limit_bandwidth(augment(samples, rng), self._rate, bandwidth)
        if copy.channel == "telephone":
            return apply_telephone_channel(samples, self._rate)
        if copy.channel == "resampled":
            return limit_bandwidth(samples, self._rate, TELEPHONE_RATE / 2)
        if copy.channel == "lowpass":
            return limit_bandwidth(samples, self._rate, rng.uniform(*LOWPASS_RANGE))
        return samples
