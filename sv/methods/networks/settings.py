"""Settings for networks, losses and the trainer."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sv.methods.augment import Augmentation
from sv.methods.features.settings import FrontEnd
from sv.methods.plugins import check_name
from sv.settings import Settings, Share

Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]

ECAPA_GROUPS = 8
_COMMON = {"kind", "embedding_dim", "pooling"}
_RESIDUAL = _COMMON | {"channels", "blocks", "second_layer", "embedding_norm"}
# The settings that each kind of network reads.
KINDS = {
    "tdnn": _COMMON | {"width", "pooled_width"},
    "resnet": _RESIDUAL | {"bottleneck"},
    "res2net": _RESIDUAL,
    "ecapa": _COMMON | {"width", "pooled_width", "embedding_norm"},
    "campplus": _COMMON | {"channels", "growth_rate", "dense_layers", "input_floor"},
}


def _check_kind(kind: str) -> str:
    return check_name(kind, KINDS)


class Hardware(Settings):
    device: Device = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto", description="auto uses 16 bits where the hardware computes in them"
    )


class Network(Settings):
    kind: Annotated[str, AfterValidator(_check_kind)] = Field("tdnn", description=f"{', '.join(KINDS)} or MODULE:CLASS")
    width: PositiveInt = Field(512, description="tdnn, ecapa: units in the frame layers")
    pooled_width: PositiveInt = Field(1500, description="tdnn, ecapa: units in the last frame layer")
    embedding_dim: PositiveInt = 512
    channels: PositiveInt = Field(
        32, description="resnet, res2net: in the first stage, doubled by each stage; campplus: in the 2-d layers"
    )
    blocks: list[PositiveInt] = Field([3, 4, 6, 3], min_length=4, max_length=4, description="resnet, res2net")
    bottleneck: bool = Field(False, description="resnet: blocks of three layers, not two")
    pooling: Literal["statistics", "attentive", "attentive-context", "mqmha"] = "statistics"
    second_layer: bool = Field(False, description="resnet, res2net: two layers after the pooling")
    embedding_norm: bool = Field(False, description="resnet, res2net, ecapa: end with batch norm")
    growth_rate: PositiveInt = Field(32, description="campplus: channels that each dense layer adds")
    dense_layers: list[PositiveInt] = Field([12, 24, 16], min_length=3, max_length=3, description="campplus: per block")
    input_floor: float | None = Field(None, description="campplus: floor the features here, then subtract their mean")
    options: dict[str, Any] = Field({}, description="for your own class; values are text")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "ecapa" and self.width % ECAPA_GROUPS:
            raise ValueError(f"the width of an ecapa network must be a multiple of {ECAPA_GROUPS}")
        for name in type(self).model_fields.keys() - KINDS.get(self.kind, type(self).model_fields):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} does not apply to kind={self.kind}")
        return self


class Loss(Settings):
    kind: Literal["softmax", "am", "aam"] = Field("softmax", description="am and aam add a margin to cosines or angles")
    margin: float = Field(0.2, ge=0, le=1, description="for aam, in radians")
    margin_ramp: tuple[Share, Share] = Field((0.1, 0.4), description="the part of training where margins rise")
    scale: PositiveFloat = Field(32.0, description="am, aam")
    sub_centres: PositiveInt = Field(1, description="am, aam: for each speaker; the nearest counts")
    top_k: NonNegativeInt = Field(0, description="am, aam: the nearest wrong speakers get top_k_margin")
    top_k_margin: Share = 0.06

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "softmax" and (self.sub_centres > 1 or self.top_k):
            raise ValueError("sub_centres and top_k need kind=am or kind=aam")
        return self


class MarginLoss(Loss):
    kind: Literal["am", "aam"] = "aam"


class Optimisation(Hardware):
    steps: PositiveInt = 100_000
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: PositiveFloat = Field(1e-3, description="the peak, from which it decays to final_rate")
    final_rate: NonNegativeFloat = 1e-5
    warmup: Share = Field(0.05, description="share of the steps")
    weight_decay: NonNegativeFloat = 0.01
    max_gradient_norm: PositiveFloat = 5.0
    decay: Literal["cosine", "exponential"] = "cosine"

    @model_validator(mode="after")
    def _check_decay(self) -> Self:
        if self.decay == "exponential" and not self.final_rate:
            raise ValueError("an exponential decay needs a positive final_rate")
        return self


class Training(Optimisation):
    batch_size: int = Field(64, ge=2)
    min_frames: int = Field(200, ge=16, description="each batch has one length between min_frames and max_frames")
    max_frames: PositiveInt = 400
    validation_utterances: NonNegativeInt = Field(1000, description="held out; at most 1 in 20")
    checkpoint_steps: PositiveInt = Field(1000, description="steps between validations and checkpoints")
    averaged_checkpoints: PositiveInt = Field(1, description="the model is the mean of the last ones")
    share_norms: bool = Field(True, description="among ranks; if false, batch norms see only their rank's rows")
    compile: bool = Field(False, description="on a GPU, wait a minute or two for faster steps")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_frames > self.max_frames:
            raise ValueError("min_frames cannot exceed max_frames")
        return self


class Architecture(Settings):
    """What a model folder must record to compute embeddings."""

    kind: Literal["network"] = "network"
    features: FrontEnd
    network: Network = Network()

    def build_description(self) -> dict[str, Any]:
        """The content of model.yaml. In model format 1, an absent network setting has its default value.

        Galleries hold a digest of this description, so importing a checkpoint again must reproduce it.
        """
        network = self.network.model_dump(include={"kind", "width", "pooled_width", "embedding_dim"})
        network |= self.network.model_dump(exclude_defaults=True)
        return {"kind": self.kind, "features": self.features.model_dump(), "network": network}


class Learning(Settings):
    loss: Loss = Loss()
    augment: Augmentation = Augmentation()
    training: Training = Training()
    seed: NonNegativeInt = 0


class Extractor(Learning, Architecture):
    """An embedding extractor and how to train it."""


class TargetLoss(Settings):
    kind: Literal["none", "apl", "tcl", "ocl"] = Field(
        "none", description="apl needs no labels; tcl classifies them with a second head, and ocl with the first"
    )
    batch_size: int = Field(64, ge=2, description="target utterances, beside training.batch_size")
    weight: PositiveFloat = 1.0
    gate: bool = Field(False, description="tcl, ocl: correct unreliable labels by DLG-LC")
    confidence: Share = Field(0.5, description="gate: the posterior that a corrected label needs")
    temperature: PositiveFloat = Field(0.1, description="gate: sharpens corrected labels")


class Tuning(Learning):
    """How to train a model further. Its front end and network stay."""

    loss: MarginLoss = MarginLoss()
    target: TargetLoss = TargetLoss()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.target.gate and self.target.kind not in ("tcl", "ocl"):
            raise ValueError("target.gate corrects labels, so it needs target.kind=tcl or target.kind=ocl")
        return self
