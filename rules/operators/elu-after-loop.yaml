version: 1
rule: elu-after-loop
summary: An Elu after a recurrent layer, as in EnCodec, on which the builder of TensorRT-RTX often fails, as an equal Selu
backends: tensorrt-rtx
fallback: true
match:
  y: Elu(x, alpha=alpha)
where:
  - comes_after_a_loop(x)
replace:
  y: Selu(x, alpha=alpha, gamma=1.0)
examples:
  match:
    - |
      between_two (float[T, 1, 1] x) => (float[T, 1, 1, 1] y) <float[1, 3, 1] weights = {1, -2, -3}, int64[1] direction = {1}> {
        states = GRU <hidden_size = 1> (x, weights, weights)
        steps = Squeeze(states, direction)
        active = Elu <alpha = 0.5> (steps)
        y = GRU <hidden_size = 1> (active, weights, weights)
      }
  no_match:
    - |
      no_loop (float[T] x) => (float[T] y) { y = Elu(x) }
