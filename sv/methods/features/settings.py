"""The front end's settings. Names and defaults are Kaldi's, except that dither is off."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sv.settings import Settings, Share


class FrontEnd(Settings):
    kind: Literal["fbank", "mfcc"]

    # compute-fbank-feats and compute-mfcc-feats
    sample_frequency: int = Field(16000, ge=1000, le=384000)
    frame_length: float = Field(25.0, ge=2, le=1000, description="ms")
    frame_shift: float = Field(10.0, ge=1, le=1000, description="ms")
    snip_edges: bool = True
    dither: NonNegativeFloat = Field(0.0, description="never applied when extracting embeddings")
    remove_dc_offset: bool = True
    preemphasis_coefficient: Share = 0.97
    window_type: Literal["povey", "hamming", "hanning", "rectangular", "sine", "blackman"] = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    num_mel_bins: int = Field(23, ge=3, le=1024)
    low_freq: NonNegativeFloat = 20.0
    high_freq: float = Field(0.0, description="if not positive, an offset from the Nyquist frequency")
    vtln_warp: PositiveFloat = 1.0
    vtln_low: float = 100.0
    vtln_high: float = -500.0
    use_energy: bool | None = Field(None, description="null is true for MFCCs and false for filter banks")
    raw_energy: bool = True
    energy_floor: NonNegativeFloat = 0.0
    use_power: bool = True
    use_log_fbank: bool = True
    num_ceps: PositiveInt = 13
    cepstral_lifter: float = 22.0
    htk_compat: bool = False
    subtract_mean: bool = Field(False, description="subtract the utterance's mean")

    # add-deltas
    delta_order: int = Field(0, ge=0, le=8, description="0 adds no deltas")
    delta_window: int = Field(2, ge=1, le=100)

    # apply-cmvn-sliding
    cmn_window: NonNegativeInt = Field(0, description="frames in the sliding mean; 0 subtracts none")
    center: bool = False
    min_cmn_window: PositiveInt = 100
    norm_vars: bool = False

    # compute-vad and select-voiced-frames
    vad: Literal["none", "mark", "drop"] = Field("none", description="mark writes vad.scp; drop removes frames")
    vad_energy_threshold: float = 5.0
    vad_energy_mean_scale: NonNegativeFloat = 0.5
    vad_frames_context: NonNegativeInt = 0
    vad_proportion_threshold: Share = 0.6

    @model_validator(mode="before")
    @classmethod
    def _need_kind(cls, values: Any) -> Any:
        if isinstance(values, dict) and "kind" not in values:
            raise ValueError("set kind=fbank or kind=mfcc, or use a configuration such as features/fbank80")
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.low_freq < self.top_freq <= self.sample_frequency / 2:
            raise ValueError("low_freq and high_freq must be in order, and within half of sample_frequency")
        if self.kind == "mfcc" and self.num_ceps > self.num_mel_bins:
            raise ValueError("num_ceps cannot exceed num_mel_bins")
        if self.norm_vars and not self.cmn_window:
            raise ValueError("norm_vars needs a cmn_window")
        return self

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    @property
    def window_samples(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_length)

    @property
    def shift_samples(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_shift)

    @property
    def has_energy(self) -> bool:
        return self.kind == "mfcc" if self.use_energy is None else self.use_energy

    @property
    def dim(self) -> int:
        static = self.num_ceps if self.kind == "mfcc" else self.num_mel_bins + self.has_energy
        return static * (self.delta_order + 1)

    def count_seconds(self, frame_count: int) -> float:
        return frame_count * self.frame_shift / 1000

    def without_dither(self) -> Self:
        return self.model_copy(update={"dither": 0.0})
