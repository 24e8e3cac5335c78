"""A front end and a network as one ONNX graph, from samples to the embedding."""

import logging
import warnings

import onnx
import torch
from onnx import compose, helper, parser

from sv.methods.networks.embedder import MAX_FRAMES

OPSET = 18
# What the Embedder does around a network: short input repeats its end frames, and long input is cut into even parts.
_AROUND = """
around (float[frames, {dim}] features, bool[frames] speech) => (float[{size}] embedding)
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] least = {{{least}}},
 int64[1] most = {{{most}}}, int64 first = {{0}}, int64 next = {{1}}>
{{
    places = NonZero(speech)
    count = Shape<start = 1>(places)
    frames = Max(count, least)
    missing = Sub(frames, count)
    before = Div(missing, two)
    end = Squeeze(frames)
    time = Range(first, end, next)
    shifted = Sub(time, before)
    last = Sub(count, one)
    early = Min(shifted, last)
    held = Max(early, zero)
    chosen = Gather<axis = 1>(places, held)
    row = Gather(features, chosen)
    but_one = Sub(frames, one)
    cuts = Div(but_one, most)
    parts = Add(cuts, one)
    part_end = Squeeze(parts)
    numbers = Range(first, part_end, next)
    spread = Add(frames, cuts)
    shares = Sub(spread, numbers)
    sizes = Div(shares, parts)
    pieces = SplitToSequence<axis = 1>(row, sizes)
    embeddings = SequenceMap(pieces)
    stacked = ConcatFromSequence<axis = 0>(embeddings)
    embedding = ReduceMean<keepdims = 0>(stacked, zero)
}}
"""


def to_onnx(front_end: torch.nn.Module, network: torch.nn.Module, rate: int) -> onnx.ModelProto:
    samples = torch.randn(3 * rate + 7)
    features = front_end(samples)[0]
    front = trace(front_end, samples, "samples", ["features", "speech"], axis=0)
    body = compose.add_prefix(trace(network, features[None], "features", ["embedding"], axis=1), "network.")
    sizes = {"dim": features.shape[1], "size": network(features[None]).shape[1]}
    around = parser.parse_graph(_AROUND.format(least=getattr(network, "min_frames", 1), most=MAX_FRAMES, **sizes))
    mapping = next(node for node in around.node if node.op_type == "SequenceMap")
    mapping.attribute.append(helper.make_attribute("body", body.graph))
    around = compose.add_prefix_graph(around, "around.", rename_outputs=False)
    joins = [(name, f"around.{name}") for name in ("features", "speech")]
    model = helper.make_model(
        compose.merge_graphs(front.graph, around, joins), opset_imports=front.opset_import, ir_version=front.ir_version
    )
    helper.set_model_props(model, {"sample_frequency": str(rate)})
    return model


def trace(module: torch.nn.Module, example: torch.Tensor, name: str, outputs: list[str], axis: int) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=[name],
            output_names=outputs,
            dynamic_shapes=[{axis: name}],
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    model = program.model_proto
    for part in (model.graph, *model.graph.node):  # The exporter's notes hold the paths of the user's files.
        del part.metadata_props[:]
    return model
