"""Exporting a model folder's network, and checking the result against sv's own embeddings."""

import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from sv.errors import UserError
from sv.files.audio import FULL_SCALE
from sv.files.models import read_arrays, read_description
from sv.methods.features.pipeline import FeaturePipeline
from sv.methods.features.portable import PortableFrontEnd
from sv.methods.networks.catalogue import build_network
from sv.methods.networks.embedder import Embedder, load_weights
from sv.methods.networks.settings import Architecture, Hardware
from sv.stages.ivector_model import is_ivector_model

log = logging.getLogger(__name__)

CHECKED_SECONDS = 0.7, 4.3
TOLERANCE = 1e-3  # relative to the embedding's length


def export_model(model: Path, out: Path) -> None:
    if is_ivector_model(model):
        raise UserError(f"{model} is an i-vector extractor; only networks can be exported")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("exporting needs the onnx extra, on Python 3.14: pip install onnx onnxruntime onnxscript")
    from onnxruntime import InferenceSession

    from sv.methods.networks.exporting import to_onnx

    architecture, weights = Architecture.parse(read_description(model, "model")), read_arrays(model, "model")
    front_end, network = architecture.features.without_dither(), build_network(architecture)
    load_weights(network, weights)
    rate = front_end.sample_frequency
    content = to_onnx(PortableFrontEnd(front_end, FULL_SCALE), network, rate).SerializeToString()
    session, embed = (
        InferenceSession(content),
        Embedder(architecture, weights, Hardware(device="cpu", precision="float32")),
    )
    for seconds in CHECKED_SECONDS:
        time = np.arange(int(seconds * rate)) / rate
        samples = (np.random.default_rng(0).normal(0, 0.1, len(time)) * (1.1 + np.sin(20 * time))).astype(np.float32)
        expected = embed([("", FeaturePipeline(front_end)(samples * FULL_SCALE))])[""]
        error = np.linalg.norm(session.run(None, {"samples": samples})[0] - expected) / np.linalg.norm(expected)
        if not error < TOLERANCE:
            raise UserError(f"in ONNX the embedding of {seconds} s is off by {error:.2g}, so nothing is written")
    out.write_bytes(content)
    log.info(f"input samples: mono float32 between -1 and 1, at {rate} Hz; output embedding: {len(expected)} numbers")
    log.info("the graph has no speech detector, so it gives the embeddings of speech_detector=none")
