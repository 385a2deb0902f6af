version: 1
rule: refused-types
summary: An operator that TensorRT has, on a type that its layer refuses, in a wider type
fallback: true
priority: 1
types: [float16, bfloat16, int8, bool]

operators:
  # By the type that is refused.
  not_16_bits: Celu MeanVarianceNormalization Range
  not_bfloat16: ConvTranspose GlobalLpPool GridSample HardSwish LpNormalization LpPool Mish
  not_int8: Clip Mod Pad
  not_bool: DepthToSpace SpaceToDepth
  recurrent: GRU LSTM RNN
  reduction: ReduceMax ReduceMin
functions:
  widened(type): "[Cast(t, to=type) if t and dtype(t) == dtype(y) else t for t in inputs]"

variants:
  - match:
      y: not_16_bits(*inputs, **attributes)
    where:
      - dtype(y) in ["float16", "bfloat16"]
    replace:
      y: Cast(not_16_bits(*widened("float32"), **attributes), to=dtype(y))
  - match:
      y: not_bfloat16(*inputs, **attributes)
    where:
      - dtype(y) == "bfloat16"
    replace:
      y: Cast(not_bfloat16(*widened("float32"), **attributes), to=dtype(y))
  - match:
      y: not_int8(*inputs, **attributes)
    where:
      - dtype(y) == "int8"
      - not_int8 != "Clip" or len(inputs) < 2 or inputs[1] is None or not is_constant(*inputs[1:])
    check_ranges:
      inputs[0]: "[-128, 127]"
      'inputs[1] if not_int8 == "Mod" else None': "[1, 127]"
    replace:
      y: Cast(not_int8(*widened("int32"), **attributes), to=dtype(y))
  - match:
      y: not_bool(*inputs, **attributes)
    where:
      - dtype(y) == "bool"
    replace:
      y: Cast(not_bool(*widened("int32"), **attributes), to=dtype(y))
  - summary: Over no values, the greatest int32 is negative and the least is positive, as is needed
    match:
      y: reduction(*inputs, **attributes)
    where:
      - dtype(y) == "bool"
    replace:
      y: Greater(reduction(*widened("int32"), **attributes), 0)
  - summary: The parser pads sequences of different lengths with zeros that are always float32
    match:
      "*outputs": recurrent(*inputs, **attributes)
    let:
      narrow: dtype(inputs[0])
    where:
      - narrow in ["float16", "bfloat16"] and len(inputs) > 4 and inputs[4] is not None
    check_ranges:
      inputs[4]: "[1, 1]"
    replace:
      "*results": >-
        recurrent(*[Cast(t, to="float32") if t and dtype(t) == narrow else t for t in inputs], **attributes,
        num_outputs=len(outputs))
      "*outputs": "[Cast(result, to=narrow) if output else None for result, output in zip(results, outputs)]"

examples:
  match:
    - >-
      g (float16[T, B, 1] x, float16[1, 3, 1] weights, int32[B] lengths) => (float16[T, 1, B, 1] y) {
        y = GRU <hidden_size = 1> (x, weights, weights, "", lengths) }
    - >-
      <ir_version: 10, opset_import: ["": 20]>
      g (bool[N, 4] x) => (bool[N, 1] y) <int64[1] axes = {1}> { y = ReduceMin(x, axes) }
    - g (int8[N] a, int8[N] b) => (int8[N] y) { y = Mod(a, b) }
    - g (bool[1, 4, 2, 2] x) => (bool[1, 1, 4, 4] y) { y = DepthToSpace <blocksize = 2> (x) }
  no_match:
    - g (int32[N] a, int32[N] b) => (int32[N] y) { y = Mod(a, b) }
