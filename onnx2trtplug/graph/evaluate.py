"""Runs nodes on the CPU: standard ones in ONNX Runtime with its optimiser off, plugins through a callback."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import onnx

from ..errors import Unsupported
from ..plugin_api.registry import plugin_code
from ..tensors.dtypes import NARROW_FLOATS, bfloat16
from . import schemas, weights
from .bodies import body_runs, outputs_of
from .empty_inputs import empty_results, may_be_empty
from .input_repairs import repair_inputs
from .model import PLUGIN_DOMAIN, Model, Node, Tensor
from .quantized import avoid_saturation
from .save import Exporter, type_proto
from .widening import results_of, round_results, widen_graph, widen_value

Values = dict[Tensor, Any]
RunPlugin = Callable[[Node, list[np.ndarray | None]], Sequence[np.ndarray]]

_NEWEST_IR_VERSION = 10
"""Later versions only add element types, and ONNX Runtime refuses a version that is newer than itself."""
_WIDELY_RUN_OPSET = 22
_LACKS_KERNEL = re.compile(
    r"Could not find an implementation|Failed to find kernel|ValidateOpsetForDomain|MLFloat16 data type is not"
)
_LONGEST_RUN = 4096
"""The most nodes in one session. ONNX Runtime checks its inputs, which include the weights, in quadratic time."""
_MOST_DOUBLES = 4096
"""ONNX's own implementation loops in Python. Above this size, float32 stands in for a missing float64 kernel."""
_LONGEST_ROUNDED_RUN = 128
"""A session that rounds holds a float32 copy of its nodes' weights, so it gets fewer nodes."""


class RunFailed(Unsupported):
    """ONNX Runtime has every kernel that it needs, and yet the nodes cannot run on these inputs."""


def run_reference(node: Node, arrays: list[np.ndarray | None]) -> Sequence[np.ndarray]:
    if node.plugin is None:
        raise Unsupported(f"{node.op} comes from a compiled library, and has no reference")
    with plugin_code(node.plugin):
        return node.plugin.reference_outputs(arrays)


def evaluate(
    model: Model,
    nodes: Sequence[Node],
    feeds: Mapping[Tensor, Any],
    wanted: Sequence[Tensor],
    run_plugin: RunPlugin = run_reference,
    rounded: bool = False,
) -> list[Any]:
    """Compute `wanted` from `nodes`, which are in a valid order. Raises Unsupported if they cannot be run.

    With `rounded`, every 16-bit tensor is rounded to its type, as on a GPU. Without it, 16-bit tensors may keep the
    digits and the range of float32 on their way from one node to the next.
    """
    values: Values = dict(feeds)

    def read(tensor: Tensor) -> Any:
        return values[tensor] if tensor in values else _stored_value(tensor)

    last_read = {tensor: index for index, node in enumerate(nodes) for tensor in node.needs()}
    last_read.update(dict.fromkeys(wanted, len(nodes)))
    rounded = rounded and any(tensor.dtype in NARROW_FLOATS for tensor in (*last_read, *results_of(nodes)))
    done, longest = 0, _LONGEST_ROUNDED_RUN if rounded else _LONGEST_RUN
    for (ours, _), group in groupby(enumerate(nodes), lambda each: (_holds_plugin(each[1]), each[0] // longest)):
        run = [node for _, node in group]
        done += len(run)
        if ours:
            for node in run:
                needed = {tensor: read(tensor) for tensor in node.needs()}
                arrays = [needed[tensor] if tensor else None for tensor in node.inputs]
                if node.bodies:
                    results: Sequence[Any] = _run_bodies(node, arrays, needed, run_plugin, rounded)
                else:
                    results = run_plugin(node, arrays)
                values.update((t, result) for t, result in zip(node.outputs, results, strict=False) if t)
        else:
            made = dict.fromkeys(tensor for node in run for tensor in node.outputs if tensor)
            if outputs := [tensor for tensor in made if last_read.get(tensor, -1) >= done]:
                inputs = {tensor: read(tensor) for node in run for tensor in node.needs() if tensor not in made}
                values.update(zip(outputs, run_onnxruntime(model, run, inputs, outputs, rounded), strict=True))
        for tensor in (tensor for node in run for tensor in (*node.needs(), *node.outputs) if tensor):
            if last_read.get(tensor, -1) < done:
                values.pop(tensor, None)
    return [read(tensor) for tensor in wanted]


def run_onnxruntime(
    model: Model, nodes: Sequence[Node], feeds: Values, outputs: Sequence[Tensor], rounded: bool = False
) -> list[Any]:
    """Run standard nodes in one session. `rounded` is as for `evaluate`."""
    import onnxruntime

    if any(may_be_empty(node, feeds) for node in nodes):
        if len(nodes) > 1:
            return _run_in_halves(model, nodes, feeds, outputs, rounded)
        computed = empty_results(nodes[0], feeds)
        return [computed[tensor] for tensor in outputs]

    exporter = Exporter()
    proto = exporter.header(model)
    proto.ir_version = min(proto.ir_version, _NEWEST_IR_VERSION)
    graph = proto.graph
    graph.name = "graph"
    for node in nodes:
        exporter.node(node, graph.node.add())
        if node.op == "MatMulNBits":  # This attribute lets ONNX Runtime round the activations to 8 bits.
            for attribute in graph.node[-1].attribute:
                if attribute.name == "accuracy_level":
                    attribute.i = 0
    avoid_saturation(graph, nodes)
    repair_inputs(graph, nodes, model.opset)
    if model.opset > _WIDELY_RUN_OPSET:
        next(entry for entry in proto.opset_import if not entry.domain).version = _oldest_opset(graph, model.opset)
    widened = NARROW_FLOATS if rounded else (bfloat16,)
    tables = _float16_tables(nodes) if rounded else set()
    arrays = {t.name: widen_value(value, () if t.name in tables else widened) for t, value in feeds.items()}
    has_bodies = any(node.bodies for node in nodes)
    for tensor in feeds:
        array = arrays[tensor.name]
        if isinstance(array, np.ndarray) and weights.is_packed(array.dtype):  # These cannot be fed from NumPy.
            exporter.tensor(arrays.pop(tensor.name), graph.initializer.add()).name = tensor.name
        elif isinstance(array, np.ndarray):
            graph.input.add(name=tensor.name, type=type_proto(array.dtype, array.shape))
            if has_bodies:  # Given the sizes, ONNX Runtime refuses even a branch that is not taken with them.
                for size in graph.input[-1].type.tensor_type.shape.dim:
                    size.Clear()
        else:
            graph.input.add(name=tensor.name).type.ParseFromString(tensor.other_type or b"")
    graph.output.extend(onnx.ValueInfoProto(name=tensor.name) for tensor in outputs)
    serialized = exporter.to_bytes(proto)
    if rounded or any(node.attribute for node in graph.node):
        proto = onnx.ModelProto.FromString(serialized)
        widen_graph(proto.graph, widened, but_for=tables)
        if rounded:
            round_results(proto.graph, {t.name: t.dtype for t in results_of(nodes) if t.dtype in NARROW_FLOATS})
        serialized = proto.SerializeToString()

    options = onnxruntime.SessionOptions()
    # The optimiser has fused look-alikes into the wrong operator, so with it on this is no oracle.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    failure = Unsupported
    try:
        if doubted := next((node for node in nodes if _is_padded_wrongly(node) or _is_run_inexactly(node)), None):
            raise NotImplementedError(f"its {doubted.op} is not exact enough to compare with")
        if any(map(_shares_its_angles, nodes)):
            raise NotImplementedError("its RotaryEmbedding does not broadcast over the batch")
        session = onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"])
        failure = RunFailed
        results = session.run(None, arrays)
    except Exception as error:  # its exception types share no other base
        problem = f"ONNX Runtime cannot run it: {' '.join(str(error).split(' : ', 3)[-1].split())}"
        # Shape inference can misread a list of sizes that is partly fed and partly computed in the same session.
        if failure is Unsupported and len(nodes) > 1 and "[ShapeInferenceError]" in str(error):
            return _run_in_halves(model, nodes, feeds, outputs, rounded)
        if not isinstance(error, NotImplementedError) and not _LACKS_KERNEL.search(str(error)):
            raise failure(problem) from error
        if len(nodes) > 1:
            return _run_in_halves(model, nodes, feeds, outputs, rounded)
        if _is_padded_wrongly(nodes[0]) and nodes[0].op == "MaxPool" and list(outputs) == nodes[0].outputs[:1]:
            return run_onnxruntime(model, *_with_padded_input(nodes[0], feeds), outputs, rounded)
        if not rounded and any(getattr(array, "dtype", None) == np.float16 for array in arrays.values()):
            return run_onnxruntime(model, nodes, feeds, outputs, rounded=True)  # It may have a float32 kernel.
        if any(getattr(array, "dtype", None) == np.float64 and array.size > _MOST_DOUBLES for array in arrays.values()):
            singles = {tensor: widen_value(value, [np.dtype(np.float64)]) for tensor, value in feeds.items()}
            results = run_onnxruntime(model, nodes, singles, outputs, rounded)
            return [r.astype(t.dtype) if t.dtype == np.float64 else r for t, r in zip(outputs, results, strict=True)]
        results = _run_onnx_reference(serialized, arrays, problem)
    return [r.astype(t.dtype) if t.dtype in widened else r for t, r in zip(outputs, results, strict=True)]


def _is_padded_wrongly(node: Node) -> bool:
    """ONNX Runtime leaves out a pool's dilations when it works out SAME padding."""
    if node.op not in ("AveragePool", "LpPool", "MaxPool") or node.domain:
        return False
    return "SAME" in node.attributes.get("auto_pad", "") and max(node.attributes.get("dilations") or [1]) > 1


def _with_padded_input(pool: Node, feeds: Values) -> tuple[list[Node], Values]:
    """Pad a MaxPool's input, and return a pool with no padding for it. ONNX's own code gets SAME padding wrong too."""
    ((tensor, x),) = feeds.items()
    settings = dict(pool.attributes)
    extra_before = settings.pop("auto_pad") == "SAME_LOWER"
    strides = settings.get("strides") or [1] * (x.ndim - 2)
    pads = [(0, 0), (0, 0)]
    windows = zip(x.shape[2:], settings["kernel_shape"], strides, settings["dilations"], strict=True)
    for length, kernel, stride, dilation in windows:
        total = max((length - 1) // stride * stride + (kernel - 1) * dilation + 1 - length, 0)
        before = (total + extra_before) // 2
        pads.append((before, total - before))
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    unpadded = Node(pool.op, pool.inputs, pool.outputs[:1], settings | {"ceil_mode": 0}, name=pool.name)
    return [unpadded], {tensor: np.pad(x, pads, constant_values=lowest)}


def _is_run_inexactly(node: Node) -> bool:
    """ONNX Runtime works out a DFT's angles and a filter's positions in float32, which is too coarse for long axes."""
    has_sizes = len(node.inputs) > 3 and node.inputs[3] is not None
    is_filtered = node.op == "Resize" and has_sizes and bool(node.attributes.get("antialias"))
    is_filtered = is_filtered and node.output.dtype != np.uint8  # Whole numbers do not show the error.
    return not node.domain and (node.op == "DFT" or is_filtered)


def _shares_its_angles(node: Node) -> bool:
    """PyTorch exports one row of angles for the whole batch, which ONNX's own implementation takes."""
    if node.op != "RotaryEmbedding" or node.domain:
        return False
    x, *_, angles = filter(None, node.inputs)
    return bool(x.shape and angles.shape and angles.shape[0] == 1 and x.shape[0] != 1)


def _run_in_halves(
    model: Model, nodes: Sequence[Node], feeds: Values, outputs: Sequence[Tensor], rounded: bool
) -> list[Any]:
    """Narrow down the nodes that ONNX Runtime cannot run, so that it still runs all the others."""
    first, second = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
    needed = {*outputs, *(tensor for node in second for tensor in node.needs())}
    passed = [tensor for node in first for tensor in node.outputs if tensor and tensor in needed]
    values = feeds | dict(zip(passed, evaluate(model, first, feeds, passed, rounded=rounded), strict=True))
    return evaluate(model, second, values, outputs, rounded=rounded)


def _run_onnx_reference(serialized: bytes, arrays: dict[str, Any], problem: str) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(onnx.ModelProto.FromString(serialized)).run(None, arrays)
    except Exception as error:  # it raises whatever NumPy does
        raise Unsupported(problem) from error
    return [result if isinstance(result, list) else np.asarray(result) for result in results]


def _float16_tables(nodes: Sequence[Node]) -> set[str]:
    """Name the float16 weights that are only looked up. They can be very large, and need no float32 copy."""
    tables = [node.inputs[0] for node in nodes if node.op == "Gather" and node.output.dtype == np.float16]
    return {t.name for t in tables if t and t.data is not None and all(node.op == "Gather" for node in t.readers)}


def _oldest_opset(graph: onnx.GraphProto, opset: int) -> int:
    """Find the oldest opset in which the nodes mean what they do in `opset`, as ONNX Runtime refuses the newest."""
    known = [node.op_type for node in graph.node if not node.domain and schemas.schema(node.op_type, opset)]
    versions = [onnx.defs.get_schema(op, min(opset, schemas.LATEST), "").since_version for op in known]
    versions += [_oldest_opset(item.g, opset) for node in graph.node for item in node.attribute if item.HasField("g")]
    return max([_WIDELY_RUN_OPSET, *versions]) if opset <= schemas.LATEST else opset


def _stored_value(tensor: Tensor) -> np.ndarray:
    if isinstance(tensor.data, onnx.TensorProto):
        return weights.read(tensor.data)
    return tensor.value


def _holds_plugin(node: Node) -> bool:
    return node.domain == PLUGIN_DOMAIN or any(
        _holds_plugin(inner) for body in node.bodies.values() for inner in body.nodes
    )


def _run_bodies(node: Node, arrays: list[Any], captured: Values, run_plugin: RunPlugin, rounded: bool) -> list[Any]:
    """Control flow is done here when a body holds a plugin, which ONNX Runtime could not call."""
    results = []
    for run in body_runs(node, arrays):
        body = run.body
        run.results = evaluate(body.model, body.sorted_nodes(), captured | run.feeds, body.outputs, run_plugin, rounded)
        results.append(run.results)
    return outputs_of(node, arrays, results)
