"""Building a network from its settings.

A network is `Class(feature_dim, settings)`, and maps features (batch, frames, dim) to (batch, embedding_dim).
Ours also take a `Padding`. A user's own is never given padded input.
"""

from torch import nn

from sv.methods.networks.campplus import CamPlusPlus
from sv.methods.networks.ecapa import Ecapa
from sv.methods.networks.resnet import ResNet
from sv.methods.networks.settings import Architecture
from sv.methods.networks.tdnn import Tdnn
from sv.methods.plugins import import_class

NETWORKS: dict[str, type[nn.Module]] = {
    "tdnn": Tdnn,
    "resnet": ResNet,
    "res2net": ResNet,
    "ecapa": Ecapa,
    "campplus": CamPlusPlus,
}


def build_network(architecture: Architecture) -> nn.Module:
    kind = architecture.network.kind
    build = NETWORKS.get(kind) or import_class("network.kind", kind, nn.Module, "torch.nn.Module")
    network = build(architecture.features.dim, architecture.network)
    vars(network)["keeps_layout"] = kind not in NETWORKS
    return network
