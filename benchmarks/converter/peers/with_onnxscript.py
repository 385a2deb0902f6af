"""Replaces one spelling of LayerNorm with the onnxscript rewriter."""

import sys
from typing import Any

import onnx_ir
from onnxscript.rewriter import pattern


def spelled_out(op: Any, x: Any, scale: Any, shift: Any, epsilon: Any) -> Any:
    delta = op.Sub(x, op.ReduceMean(x, axes=[-1]))
    variance = op.ReduceMean(op.Pow(delta, 2.0), axes=[-1])
    return op.Add(op.Mul(op.Div(delta, op.Sqrt(op.Add(variance, epsilon))), scale), shift)


def fused(op: Any, x: Any, scale: Any, shift: Any, epsilon: Any) -> Any:
    number = float(onnx_ir.convenience.get_const_tensor(epsilon).numpy())
    return op.LayerNorm(x, scale, shift, epsilon=number, _domain="trt.plugins")


if __name__ == "__main__":
    model = onnx_ir.load(sys.argv[1])
    for node in model.graph:  # a pattern's literal matches only a value that is known to be constant
        if node.op_type == "Constant":
            node.outputs[0].const_value = onnx_ir.convenience.get_const_tensor(node.outputs[0])
    pattern.RewriteRuleSet([pattern.RewriteRule(spelled_out, fused)]).apply_to_model(model)
    onnx_ir.save(model, sys.argv[2])
