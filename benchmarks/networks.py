"""ResNet34 against ONNX Runtime and plain PyTorch. The weights are random, which costs the same."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.features import write_audio
from benchmarks.timing import CORES, Row, ratio, require_equal, seconds, sv
from sv.files import config
from sv.files.audio import encode_wav, load
from sv.files.embeddings import read_embeddings
from sv.files.models import write_part
from sv.methods.backends.protocol import row_norms
from sv.methods.features.pipeline import FeaturePipeline
from sv.methods.networks.catalogue import build_network
from sv.methods.networks.classifier import MarginHead
from sv.methods.networks.settings import Architecture, Extractor

FILES = 450  # one hour
TRAINING_FILES, BATCH, STEPS = 200, 32, 24
PLAIN_STEPS = 6  # They are all alike, so these stand for the rest.

_onnx_run: list[tuple[float, np.ndarray]] = []  # Both extraction jobs have the same input, and share a baseline.


def extract(folder: Path, precision: str = "auto") -> Row:
    network = prepare_extraction(folder, FILES)
    if not _onnx_run:
        _onnx_run.append(_run_onnx(network, folder))
    baseline, expected = _onnx_run[0]
    ours = seconds(lambda: sv(f"extract model data ours device=cpu precision={precision} --jobs {CORES}", folder))
    return ratio(ours, baseline) | compare_embeddings(folder, expected, 1e-2 if precision == "int8" else 1e-3)


def extract_int8(folder: Path) -> Row:
    return extract(folder, "int8")


def train(folder: Path) -> Row:
    """Ours also starts Python, reads and augments the audio, and writes the model."""
    command = f"{prepare_training(folder)} training.batch_size={BATCH} training.steps={STEPS} training.device=cpu"
    ours = seconds(lambda: sv(f"{command} training.compile=false --jobs {CORES}", folder))
    torch.set_num_threads(CORES)
    step = plain_step(BATCH, "cpu")
    step()
    return ratio(ours, STEPS / PLAIN_STEPS * seconds(lambda: [step() for _ in range(PLAIN_STEPS)]))


def resnet34() -> Extractor:
    return Extractor.parse(config.load(["models/resnet34"]))


def prepare_extraction(folder: Path, files: int) -> torch.nn.Module:
    """Writes data/ and model/. The batch norms have seen speech, so activations have their usual size."""
    write_audio(folder, files, seconds=8)
    torch.manual_seed(0)
    settings = resnet34()
    network = build_network(settings).requires_grad_(False)
    crops = torch.from_numpy(np.stack([features[:190] for features in read_features(folder, 8)]))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    network(crops)
    (folder / "model").mkdir()
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    write_part(folder / "model", "model", settings.only(Architecture).model_dump(), weights)
    return network.eval()


def read_features(folder: Path, count: int | None = None) -> list[np.ndarray]:
    pipeline = FeaturePipeline(resnet34().features)
    return [pipeline(load(str(path))[0][:, 0]) for path in sorted(folder.glob("wav/*"))[:count]]


def compare_embeddings(folder: Path, expected: np.ndarray, tolerance: float) -> Row:
    """By the largest cosine distance."""
    found = read_embeddings(folder / "ours").vectors
    return require_equal(1 - np.vecdot(found / row_norms(found), expected / row_norms(expected)).min(), tolerance)


def prepare_training(folder: Path) -> str:
    """Returns the start of the command. The speech is its own babble and noise."""
    write_audio(folder, TRAINING_FILES, seconds=8)
    sv("pack-audio data packed", folder)
    (folder / "rooms").mkdir()
    rng = np.random.default_rng(0)
    for number in range(20):
        response = 1e4 * rng.standard_normal(8000) * np.exp(-np.arange(8000) / 1000)
        (folder / f"rooms/{number}.wav").write_bytes(encode_wav(response, 16000))
    sv("pack-sounds rooms responses", folder)
    return "train-extractor packed model --babble packed --noise packed --rooms responses --conf models/resnet34"


def plain_step(batch: int, device: str) -> Callable[[], None]:
    """One step of the usual loop on a ready batch: in float32 on a CPU, and under autocast on a GPU."""
    settings, classes = resnet34(), 3 * TRAINING_FILES
    network, head = build_network(settings).to(device), MarginHead(256, classes, settings.loss).to(device)
    optimiser = torch.optim.SGD([*network.parameters(), *head.parameters()], 0.01, momentum=0.9, nesterov=True)
    features, labels = torch.randn(batch, 200, 80, device=device), torch.randint(classes, (batch,), device=device)

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            embeddings = network(features)
        head(embeddings.float(), labels, 1)[0].backward()
        optimiser.step()

    return step


def _run_onnx(network: torch.nn.Module, folder: Path) -> tuple[float, np.ndarray]:
    """The network alone, on ready features. One utterance on each core is faster than both cores on one."""
    import onnxruntime

    from sv.methods.networks.exporting import trace

    features = read_features(folder)
    model = trace(network, torch.from_numpy(features[0])[None], "features", ["embedding"], axis=1).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, began = onnxruntime.InferenceSession(model, options), time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        embeddings = list(pool.map(lambda one: session.run(None, {"features": one[None]})[0], features))
    return time.perf_counter() - began, np.concatenate(embeddings)
