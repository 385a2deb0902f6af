version: 1
rule: conv1d-offset
summary: One number added to the result of a 1-D convolution, on which the builder of TensorRT-RTX fails, as its bias
backends: tensorrt-rtx
operators:
  op: Add Sub
match:
  convolved: Conv(x, weights, bias, **rest)
  y: op(convolved, ConstantOfShape(_, value=filling) | Expand(number, _) | number)
let:
  offset: float(number) if number else 0.0 if filling is None else float(filling[0])
where:
  - rank(x) == 3 and same_shape(y, convolved) and not is_read_elsewhere(convolved)
  - number is None or is_scalar(number)
replace:
  old_bias: bias if bias else constant([0.0 for channel in range(shape(weights)[0])], weights)
  y: Conv(x, weights, op(old_bias, offset), **rest)
examples:
  match:
    - |
      zeros_like (float[B, 1, T] x) => (float[B, 2, ?] y) <float[2, 1, 2] weights = {1, 2, 3, 4}, float[2] bias = {5, 6}> {
        convolved = Conv <pads = [1, 0]> (x, weights, bias)
        sizes = Shape(convolved)
        zeros = ConstantOfShape <value = float[1] {0}> (sizes)
        y = Add(zeros, convolved)
      }
    - |
      no_bias (float[1, 1, 9] x) => (float[1, 2, 8] y) <float[2, 1, 2] weights = {1, 2, 3, 4}, float two = {2}> {
        convolved = Conv(x, weights)
        y = Sub(convolved, two)
      }
  no_match:
    - |
      image (float[1, 1, 9, 9] x) => (float[1, 2, 9, 9] y) <float[2, 1, 1, 1] weights = {1, 2}, float two = {2}> {
        convolved = Conv(x, weights)
        y = Add(convolved, two)
      }
