version: 1
rule: resize-after-loop
summary: A 1-D Resize of dynamic length after a recurrent layer, on which the builder of TensorRT-RTX fails, as a 2-D one
backends: tensorrt-rtx
fallback: true
match:
  y: Resize(x, roi, scales, sizes, axes=None, keep_aspect_ratio_policy="stretch", **rest)
let:
  by_sizes: sizes is not None and size(sizes) == 3
where:
  - rank(x) == 3 and not is_static(shape(x)) and (roi is None or size(roi) == 0) and comes_after_a_loop(x)
replace:
  given: sizes if by_sizes else scales
  widened: Concat(Slice(given, [0], [2]), constant([1], given), Slice(given, [2], [3]), axis=0)
  image: Resize(Unsqueeze(x, [2]), None, None if by_sizes else widened, widened if by_sizes else None, **rest)
  y: Squeeze(image, [2])
examples:
  match:
    - |
      upsample (float[T, 1, 1] x) => (float[1, 1, ?] y)
      <float[1, 4, 1] weights = {1, 2, 3, 4}, int64[1] direction = {1}, float[3] scales = {1, 1, 3}> {
        states = LSTM <hidden_size = 1> (x, weights, weights)
        steps = Squeeze(states, direction)
        signal = Transpose <perm = [1, 2, 0]> (steps)
        y = Resize <mode = "linear"> (signal, "", scales)
      }
    - |
      to_a_size (float[T, 1, 1] x) => (float[1, 1, 9] y)
      <float[1, 3, 1] weights = {1, 2, 3}, int64[1] direction = {1}, int64[3] sizes = {1, 1, 9}> {
        states = GRU <hidden_size = 1> (x, weights, weights)
        steps = Squeeze(states, direction)
        signal = Transpose <perm = [1, 2, 0]> (steps)
        y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (signal, "", "", sizes)
      }
  no_match:
    - |
      no_loop (float[1, 1, T] x) => (float[1, 1, ?] y) <float[3] scales = {1, 1, 3}> { y = Resize(x, "", scales) }
