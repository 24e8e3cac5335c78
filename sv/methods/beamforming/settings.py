"""Settings for the beamformers and their mask network."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sv.methods.networks.settings import Optimisation
from sv.settings import Settings, Share


class DelaySum(Settings):
    """The defaults are those of Kaldi's ami_beamformit.cfg."""

    window: float = Field(0.5, ge=0.05, le=10, description="seconds; windows overlap by half")
    max_delay: float = Field(0.03, ge=0.001, description="seconds")
    peaks: int = Field(4, ge=2, le=16, description="candidate delays in each window")
    noise_share: float = Field(0.1, ge=0, lt=1, description="of the windows; they hold the previous delay")
    transition_weight: NonNegativeFloat = 25.0
    adaptation: Share = Field(0.05, description="of the channels' weights, in each window")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if 2 * self.max_delay > self.window:
            raise ValueError("max_delay cannot exceed half the window")
        return self


class Filtering(Settings):
    pooling: Literal["mean", "median"] = Field("mean", description="of the channels' masks")
    scaling: Literal["ban", "reference", "none"] = Field(
        "ban", description="of the GEV filter: blind analytic normalisation, or to the speech at one microphone"
    )


class Beamformer(Filtering):
    method: Literal["delay-sum", "gev", "mvdr"] = "delay-sum"
    max_offset: float = Field(2.0, ge=0, le=600, description="seconds between the starts of separate files")
    delay_sum: DelaySum = DelaySum()


class MaskLayers(Settings):
    """What a model folder must record to compute masks."""

    sample_frequency: int = Field(16000, ge=1000, le=384000)
    shift: int = Field(256, ge=16, description="samples; a frame is four times as long")
    lstm: PositiveInt = Field(256, description="units in each direction")
    width: PositiveInt = Field(513, description="units in the two layers that follow")
    dropout: float = Field(0.5, ge=0, lt=1)


class MaskTraining(Optimisation):
    steps: PositiveInt = 50_000
    batch_size: PositiveInt = Field(16, description="scenes")
    microphones: PositiveInt = Field(4, description="in each scene")
    seconds: float = Field(4.0, ge=0.5, description="of each scene")
    checkpoint_steps: PositiveInt = 1000


class MaskSettings(Settings):
    loss: Literal["bce", "mse"] = Field("bce", description="on ideal binary masks, or on the GEV beamformer's output")
    network: MaskLayers = MaskLayers()
    training: MaskTraining = MaskTraining()
    snrs: tuple[float, float] = Field((-3.0, 20.0), description="dB; the range in simulated scenes")
    early: PositiveFloat = Field(0.05, description="seconds; later reverberation counts as noise in the ideal masks")
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.loss == "mse" and self.training.microphones < 2:
            raise ValueError("loss=mse needs training.microphones of two or more")
        if self.snrs[0] > self.snrs[1]:
            raise ValueError("snrs are the lowest and then the highest")
        if self.training.seconds * self.network.sample_frequency < 8 * self.network.shift:
            raise ValueError("training.seconds must cover two frames")
        return self
