"""A small synthetic corpus, for the demo and for tests."""

from pathlib import Path

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from sv.files.audio import FULL_SCALE, encode_wav
from sv.methods import synthesis
from sv.stages.packing import Rate

SOUNDS = 8  # clips of noise, and of music


class SyntheticSettings(Rate):
    speakers: PositiveInt = 100
    sessions: PositiveInt = 4
    utterances: PositiveInt = Field(2, description="in each session")
    seed: NonNegativeInt = 0


def write_corpus(out: Path, settings: SyntheticSettings) -> None:
    rate, rng = settings.sample_frequency, np.random.default_rng(settings.seed)

    def write(name: str, samples: np.ndarray) -> None:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(encode_wav(samples * FULL_SCALE, rate))

    for speaker in range(settings.speakers):
        voice = synthesis.Voice(rng)
        for session, utterance in np.ndindex(settings.sessions, settings.utterances):
            write(f"speech/voice{speaker:03}/{session}/{utterance}.wav", voice.say(rng.uniform(2, 4), rate, rng))
    for clip in range(SOUNDS):
        write(f"noise/{clip}.wav", 0.1 * synthesis.noise(3 * rate, rng))
        write(f"music/{clip}.wav", synthesis.music(3, rate, rng))
