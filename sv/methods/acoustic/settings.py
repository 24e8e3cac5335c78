"""Settings for the acoustic model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from sv.methods.networks.settings import Hardware, Optimisation
from sv.settings import Settings, Share


class Projecting(Settings):
    splice: NonNegativeInt = Field(default=4, description="frames on each side, before LDA and MLLT")
    dim: PositiveInt = Field(default=40, description="after LDA")
    max_frames: PositiveInt = Field(default=10_000_000, description="a random subset of this size is held in memory")
    seed: NonNegativeInt = 0


class AlignerSettings(Projecting):
    monophone_iterations: PositiveInt = 20
    triphone_iterations: PositiveInt = 10
    senones: PositiveInt = 2000
    gaussians: PositiveInt = Field(default=16, description="in each state, at most")


class Tying(Settings):
    senones: PositiveInt = 10_000
    min_count: PositiveInt = Field(default=50, description="frames in each senone")


class Adapting(Settings):
    per: Literal["recording", "speaker", "utterance"] = Field(
        default="recording", description="what shares a transform; speaker reads labels, so never use it on test data"
    )
    prior_frames: NonNegativeFloat = Field(default=0.0, description="pulls the transform towards the identity")
    fmllr_min_count: NonNegativeFloat = Field(
        default=500.0, description="with fewer frames and prior frames, no change"
    )
    fmllr_num_iters: PositiveInt = 40


class FmllrSettings(Projecting, Adapting):
    rounds: PositiveInt = Field(default=3, description="of speaker-adaptive training")


class SenoneLayers(Settings):
    splices: list[Annotated[list[int], Field(min_length=1)]] = Field(
        default=[[-4, -3, -2, -1, 0, 1, 2, 3, 4], [0], [0], [0], [0], [0]],
        min_length=1,
        description="the frame offsets that each hidden layer sees",
    )
    width: PositiveInt = Field(default=2048, description="outputs of each hidden layer")
    pnorm_group: NonNegativeInt = Field(default=0, description="inputs to each 2-norm unit; 0 uses ReLU")
    bottleneck: PositiveInt = Field(default=512, description="units in the linear layer before the softmax")


class SenoneTraining(Optimisation):
    utterances: PositiveInt = Field(default=64, description="in a batch")
    chunks: PositiveInt = Field(default=16, description="from each utterance")
    chunk_frames: PositiveInt = 1
    checkpoint_steps: PositiveInt = 1000


class PosteriorSettings(Hardware):
    min_post: Share = Field(default=0.025, description="smaller posteriors are pruned")


class SenoneSettings(Settings):
    network: SenoneLayers = SenoneLayers()
    training: SenoneTraining = SenoneTraining()
    seed: NonNegativeInt = 0
