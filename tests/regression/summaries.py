"""Compact summaries of a step's output files, and their comparison within a tolerance.

A summary maps a file name, or `FILE:KEY`, to [description, numbers]. Descriptions (shapes, digests of ids and of
text without its numbers) must be equal. The numbers are the values themselves or, for more than MAX_VALUE_COUNT
values, their root mean square and seeded random projections, so that a tolerance is relative to that scale.
"""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import soundfile
import yaml
from safetensors.numpy import load_file

from tests.regression.archives import read_kaldi_object, read_scp

MAX_VALUE_COUNT, PROJECTION_COUNT = 4, 4
ABSOLUTE_TOLERANCE = 1e-6
NUMBER = re.compile(r"(?<![\w./-])-?\d+(?:\.\d*)?(?:e[-+]?\d+)?(?![\w./-])")
ARK_SHARD = re.compile(r"\.\d+\.\w+\.ark$")
FIGURE_OR_STYLE = re.compile(r"<(svg|style)\b.*?</\1>|data:image/[^\"']*", re.DOTALL)


def compute_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def summarize_numbers(values):
    values = np.asarray(values, np.float64).ravel()
    if len(values) > MAX_VALUE_COUNT:
        # Unlike default_rng, RandomState guarantees the same stream in every NumPy release.
        projections = np.random.RandomState(0).standard_normal((PROJECTION_COUNT, len(values))) @ values
        values = np.append(np.linalg.norm(values), projections) / np.sqrt(len(values))
    return [float(f"{value:.7g}") for value in values]


def canonicalize_array(array):
    """Return the absolute values of floats. Replace each integer label with the index of its first occurrence."""
    if array.dtype.kind == "f":
        return np.abs(array)
    _, first_indices, inverse = np.unique(array, return_index=True, return_inverse=True)
    return first_indices[inverse]


def summarize_array(array, canonicalize=False):
    description = f"{array.dtype}{list(array.shape)}"
    if canonicalize:
        array = canonicalize_array(array)
    if array.dtype.kind in "iub":
        return [f"{description} {compute_digest(str(array.tolist()))}", []]
    return [description, summarize_numbers(array)]


def summarize_text(text):
    template = NUMBER.sub("#", text)
    description = f"{len(text.splitlines())} lines {compute_digest(template)}"
    return [description, summarize_numbers(NUMBER.findall(text))]


def summarize_scp(path, canonicalize):
    entries = read_scp(path)
    layout = compute_digest(str([(key, array.shape) for key, array in entries.items()]))
    values = np.concatenate([array.ravel() for array in entries.values()])
    description, numbers = summarize_array(values, canonicalize)
    return [f"{len(entries)} entries {layout} {description}", numbers]


def summarize_onnx(path):
    from onnxruntime import InferenceSession

    samples = np.random.RandomState(0).normal(0, 0.1, 8000) * (1.1 + np.sin(np.arange(8000) / 400))
    return summarize_array(InferenceSession(path).run(None, {"samples": samples.astype(np.float32)})[0])


def flatten_tree(tree, prefix):
    """Yield (dotted key, value) for the leaves of nested dictionaries."""
    if not isinstance(tree, dict) or not tree:
        yield prefix.rstrip(".:"), tree
        return
    for key, value in tree.items():
        yield from flatten_tree(value, f"{prefix}{key}.")


def summarize_file(path, name, canonicalize):
    """Yield the summary's (key, entry) pairs for one file."""
    if path.suffix == ".ark":  # The scp files cover the contents.
        yield ARK_SHARD.sub(".ark", name), ["archive", []]
    elif path.suffix == ".scp" and ".ark:" in path.read_text():
        yield name, summarize_scp(path, canonicalize)
    elif path.suffix == ".safetensors":
        for key, array in sorted(load_file(path).items()):
            yield f"{name}:{key}", summarize_array(array, canonicalize)
    elif path.suffix == ".yaml":
        for key, value in flatten_tree(yaml.safe_load(path.read_text()), f"{name}:"):
            yield key, [json.dumps(value), []]
    elif path.suffix == ".json":
        for key, value in flatten_tree(json.loads(path.read_text()), f"{name}:"):
            yield key, summarize_text(json.dumps(value))
    elif path.suffix == ".wav":
        yield name, summarize_array(soundfile.read(path)[0])
    elif path.suffix == ".onnx":
        yield name, summarize_onnx(path)
    elif path.suffix == ".html":
        yield name, summarize_text(FIGURE_OR_STYLE.sub("", path.read_text("utf-8")))
    elif path.read_bytes().startswith(b"\0B"):
        arrays, tokens = read_kaldi_object(path)
        yield name, [compute_digest(tokens.hex()), []]
        for index, array in enumerate(arrays):
            yield f"{name}:{index}", summarize_array(array, canonicalize)
    else:
        yield name, summarize_text(path.read_text("utf-8").replace(f"{Path.cwd()}/", ""))


def summarize_directory(directory, canonicalize=False):
    summary = {}
    for path in sorted(directory.rglob("[!.]*")):
        if path.is_file():
            summary.update(summarize_file(path, path.relative_to(directory).as_posix(), canonicalize))
    return summary


def compute_relative_error(expected, actual):
    """The largest difference beyond ABSOLUTE_TOLERANCE, relative to the largest expected number."""
    if not expected:
        return 0.0
    difference = np.abs(np.subtract(expected, actual)).max()
    return (difference - ABSOLUTE_TOLERANCE) / max(np.abs(expected).max(), ABSOLUTE_TOLERANCE)


def compare_summaries(expected, actual, tolerance):
    """Return one message for each difference. A new key in a YAML file is none, as a new setting adds one."""
    differences = [f"{key}: new output" for key in actual if key not in expected and ".yaml:" not in key]
    for key, (expected_description, expected_numbers) in expected.items():
        if key not in actual:
            differences.append(f"{key}: missing output")
            continue
        description, numbers = actual[key]
        if description != expected_description or len(numbers) != len(expected_numbers):
            differences.append(f"{key}: recorded {expected_description}, now {description}")
        elif not (error := compute_relative_error(expected_numbers, numbers)) <= tolerance:
            differences.append(f"{key}: relative error {error:.2g} exceeds the tolerance {tolerance:g}")
    return differences
