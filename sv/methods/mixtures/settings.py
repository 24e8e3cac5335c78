"""Settings for universal background models, i-vector extractors and joint factor analysis."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sv.settings import Settings, Share


class OnDevice(Settings):
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"


class Selection(Settings):
    num_gselect: PositiveInt = Field(default=20, description="Gaussians kept for each frame")
    min_post: Share = Field(default=0.025, description="smaller posteriors are pruned")


class UbmSettings(OnDevice):
    gaussians: PositiveInt = 2048
    initial_frames: PositiveInt = Field(default=500_000, description="the sample on which the mixture is grown")
    diagonal_iterations: NonNegativeInt = 4
    full_iterations: NonNegativeInt = Field(default=4, description="0 leaves the covariances diagonal")
    num_gselect: PositiveInt = Field(default=20, description="Gaussians kept for each frame, for full covariances")
    subsample: PositiveInt = Field(default=1, description="use every n-th frame")
    seed: NonNegativeInt = 0


class IvectorSettings(OnDevice, Selection):
    rank: int = Field(default=600, ge=1, le=4096)
    iterations: PositiveInt = 5
    update_variances: bool = Field(default=True, description="re-estimate the covariances from the residuals")
    full_covariance: bool = Field(default=True, description="of the covariances that are estimated here")
    seed: NonNegativeInt = 0


class JfaSettings(Selection):
    vector: Literal["y", "z"] = Field(default="z", description="the factor that stands for the speaker")
    channel_rank: int = Field(default=50, ge=0, le=1024, description="of U")
    speaker_rank: int = Field(default=0, ge=0, le=1024, description="of V")
    relevance: PositiveFloat | None = Field(default=2.0, description="D^2 starts as covariance / this; null omits Dz")
    update_diagonal: bool = Field(default=False, description="train D too")
    mean_relevance: PositiveFloat = Field(default=16.0, description="adapts m to each word")
    by_text: bool = Field(default=False, description="for pass-phrases: each speaker's phrase has its own factors")
    iterations: PositiveInt = 4
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.speaker_rank if self.vector == "y" else self.relevance):
            raise ValueError("vector=y needs a speaker_rank, and vector=z a relevance")
        return self
