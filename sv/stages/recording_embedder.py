"""From recordings to their embeddings, by the same code as sv extract."""

import multiprocessing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController, threadpool_limits

from sv.errors import BadAudio
from sv.files.recordings import Audio, Recording, prepare_recording
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from sv.methods.features.presence import require_speech
from sv.methods.networks.settings import Hardware
from sv.methods.processor import choose_processor
from sv.stages.extraction import WORKER_STARTUP_SECONDS, Inference, network_jobs
from sv.stages.frames import Marked
from sv.stages.ivector_model import IvectorModel
from sv.stages.ivectors import IvectorInference
from sv.stages.jobs import Jobs
from sv.stages.speech import DEFAULT_SPEECH_DETECTOR, SpeechDetectorName, SpeechFrontEnd, SpeechSelectionSettings
from sv.stages.stored_extractor import StoredExtractor
from sv.stages.workers import available_cores

__all__ = ["Audio", "EmbeddedRecording", "RecordingEmbedder"]

MIN_RECORDINGS_FOR_WORKERS = 16  # Fewer do not repay serializing the model.


class EmbeddedRecording(NamedTuple):
    embedding: np.ndarray
    speech_seconds: float  # of the frames that the model read
    bandwidth: float  # of the speech at the model's sample rate, in Hz


class RecordingEmbedder:
    """It holds work buffers, so it serves one thread. `job_count` limits the cores; the default is all of them."""

    def __init__(
        self,
        extractor: StoredExtractor,
        hardware: Hardware,
        options: AudioOptions,
        speech_detector: SpeechDetectorName = DEFAULT_SPEECH_DETECTOR,
        job_count: int | None = None,
    ) -> None:
        self.front_end, self.job_count = extractor.front_end.without_dither(), job_count or available_cores()
        speech_settings = SpeechSelectionSettings.parse({"speech_detector": speech_detector})
        self.speech_detector = speech_settings.speech_detector
        self._hardware, self._is_network = hardware, not isinstance(extractor.model, IvectorModel)
        self._reader = UtteranceReader(Path(), self.front_end.sample_frequency, options)
        self._speech_front_end = SpeechFrontEnd(self.front_end, speech_settings)
        self._infer: Inference
        if isinstance(extractor.model, IvectorModel):
            self._infer = IvectorInference(extractor.model, None, choose_processor(hardware.device, self.job_count))
        else:
            from sv.stages.embedding import NetworkInference  # Importing torch takes a second.

            network = NetworkInference(extractor.model, lambda: extractor.arrays, hardware)
            with threadpool_limits(1):  # As in a shard; the rounding of the fused weights depends on the threads.
                network.embedder  # noqa: B018 (builds the network, so that a bad device or bad weights fail here)
            self._infer = network
        self._thread_controller = ThreadpoolController()

    def embed_recordings(self, recordings: Iterable[Audio], rate: int | None = None) -> list[EmbeddedRecording]:
        """Return one result per recording, in order. `rate` is the sample rate of the arrays and tensors among them.

        An unusable recording raises BadAudio with its path, or with its index if it has no path.
        """
        inputs = list(recordings)
        prepared = [
            prepare_recording(audio, rate, index if len(inputs) > 1 else None) for index, audio in enumerate(inputs)
        ]
        can_start_workers = self.job_count > 1 and not multiprocessing.current_process().daemon
        if self._is_network and can_start_workers and len(prepared) >= MIN_RECORDINGS_FOR_WORKERS:
            return self._embed_in_shards(prepared)
        with self._thread_controller.limit(limits=1):  # As in a shard; more threads would round differently.
            return self._embed_sequentially(prepared)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_thread_controller"}

    def _embed_in_shards(self, recordings: Sequence[Recording]) -> list[EmbeddedRecording]:
        """Use the worker processes of sv extract, which do not import the caller's main module."""

        def embed_shard(shard_number: int, shard: Sequence[Recording]) -> tuple[int, list[Any]]:
            results = self._embed_sequentially(shard)
            return shard_number, [(embedding.tolist(), *measurements) for embedding, *measurements in results]

        with TemporaryDirectory() as scratch_directory:
            jobs = network_jobs(self._hardware, Jobs(self.job_count, Path(scratch_directory)))
            shards = sorted(jobs.map(embed_shard, recordings, "embeddings", WORKER_STARTUP_SECONDS))
        return [
            EmbeddedRecording(np.array(values, np.float32), speech_seconds, bandwidth)
            for _, rows in shards
            for values, speech_seconds, bandwidth in rows
        ]

    def _embed_sequentially(self, recordings: Sequence[Recording]) -> list[EmbeddedRecording]:
        measurements: list[Any] = []

        def read_features() -> Iterator[Marked]:
            for recording in recordings:
                samples = self._reader.cut(Utterance("", "", recording.name), *recording.decode())
                try:
                    if self.speech_detector == "none":
                        require_speech(samples, self.front_end.sample_frequency)
                    marked, measured = self._speech_front_end.compute_features(recording.name, samples)
                except BadAudio as error:
                    raise BadAudio(f"{recording.name}: {error}") from None
                measurements.append((measured.speech_seconds, measured.bandwidth))
                yield marked

        embeddings = self._infer(read_features())
        return [EmbeddedRecording(vector, *values) for vector, values in zip(embeddings, measurements, strict=True)]
