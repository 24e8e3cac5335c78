"""Stored features: a data dir with feats.scp, and a record of the front end that made them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, NonNegativeFloat

from sv.errors import BadAudio
from sv.files.config import write_yaml
from sv.files.datadir import DataDir
from sv.files.tables import Table
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from sv.methods.features.bandwidth import measure_bandwidth
from sv.methods.features.pipeline import FeaturePipeline, speech_frames
from sv.methods.features.settings import FrontEnd
from sv.settings import borrowed
from sv.stages.archives import Compute, Dropping, Entries, compute_tables
from sv.stages.frames import RECORD, feature_entries, origin, read_record
from sv.stages.jobs import Jobs
from sv.stages.speech import (
    UNDETECTED_TABLE,
    SpeechDetectorName,
    SpeechDetectorSettings,
    SpeechMeasurements,
    SpeechSelectionSettings,
    select_speech,
    warn_about_undetected,
)


class FeatureSettings(SpeechSelectionSettings, Dropping, AudioOptions, FrontEnd):
    speech_detector: SpeechDetectorName = Field("none", description="silero removes non-speech first, unlike Kaldi")
    min_duration: NonNegativeFloat = Field(0.0, description="seconds; shorter utterances are unusable")
    allow_downsample: bool = Field(True, description="accepted from Kaldi's files; audio is always downsampled")


class ScreeningSettings(FeatureSettings):
    speech_detector: SpeechDetectorName = borrowed(SpeechDetectorSettings, "speech_detector")


def make_features(folder: Path, out: Path, settings: FeatureSettings, jobs: Jobs) -> None:
    data = DataDir.read(folder)
    made = data.with_frames(_compute(data, folder, out, settings, jobs, store=True))
    made.write(out)
    warn_about_undetected(made.tables.get(UNDETECTED_TABLE, {}))
    # Defaults are left out, so that a setting added later does not rename the features of stored models.
    chosen = settings.only(FrontEnd).model_dump(exclude_defaults=True)
    values = {name: value for name, value in sorted(chosen.items()) if not name.startswith(("vad", "dither"))}
    # Models are keyed by the content of their training features, so those without a detector do not mention one.
    omitted_names = set(SpeechSelectionSettings.model_fields) if settings.speech_detector == "none" else None
    recorded_settings = settings.model_dump(exclude=omitted_names)
    record = {"origin": origin(values), "settings": recorded_settings, "audio": _describe_audio(made)}
    write_yaml(out / RECORD, record)


def screen(folder: Path, out: Path, settings: ScreeningSettings, jobs: Jobs) -> None:
    data = DataDir.read(folder)
    data.subset(_compute(data, folder, out, settings, jobs, store=False)["utt2num_frames"]).write(out)


def stored_front_end(folder: Path) -> FrontEnd | None:
    """What made the data dir's features, if sv make-features did."""
    record = read_record(folder)
    return FeatureSettings.parse(record["settings"]).only(FrontEnd) if "settings" in record else None


def find_matching_features(data: DataDir, directory: Path, front_end: FrontEnd, channel: int) -> FeatureSettings | None:
    """Return the settings of the stored features, if `front_end` made them from `channel` of the same audio."""
    record = read_record(directory)
    if "feats.scp" not in data.tables or "settings" not in record:
        return None
    settings = FeatureSettings.parse(record["settings"])
    same_audio = "wav.scp" not in data.tables or record.get("audio") == _describe_audio(data)
    if same_audio and settings.only(FrontEnd) == front_end and channel in (-1, settings.channel):
        return settings
    return None


def _compute(
    data: DataDir, folder: Path, out: Path, settings: FeatureSettings, jobs: Jobs, store: bool
) -> dict[str, Table]:
    def prepare(shard: Sequence[Utterance]) -> Compute:
        read = UtteranceReader(folder, settings.sample_frequency, settings)
        pipeline = FeaturePipeline(settings)

        def compute(utterance: Utterance) -> Entries:
            samples = read(utterance)
            if len(samples) < settings.min_duration * settings.sample_frequency:
                raise BadAudio(f"shorter than min_duration={settings.min_duration:g} s")
            samples, is_undetected = select_speech(samples, settings.sample_frequency, settings)
            features, speech = pipeline.with_vad(samples)
            if not store:
                return {"utt2num_frames": len(speech_frames(features, speech))}
            if speech is not None:
                speech_frames(features, speech)  # Without any, it could get no embedding.
            if settings.speech_detector == "none":
                return feature_entries(features, speech)
            bandwidth = measure_bandwidth(samples, settings.sample_frequency)
            return {
                **feature_entries(features, speech),
                **SpeechMeasurements(None, bandwidth, is_undetected).to_entries(),
            }

        return compute

    return compute_tables(prepare, data.utterances(), out, settings.max_dropped, jobs)


def _describe_audio(data: DataDir) -> str:
    """Changes if the utterances are cut differently, but not if their files move."""
    lines = (f"{u.id} {u.source.rpartition('/')[2]} {u.start} {u.end} {u.channel}" for u in data.utterances())
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()
