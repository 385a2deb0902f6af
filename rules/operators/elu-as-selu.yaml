version: 1
rule: elu-as-selu
summary: An Elu as the Selu that equals it, if TensorRT-RTX fails on it after a recurrent layer, as in EnCodec
backends: tensorrt-rtx
fallback: true
last_resort: true
match:
  y: Elu(x, alpha=alpha)
replace:
  y: Selu(x, alpha=alpha, gamma=1.0)
examples:
  match:
    - g (float[N, 4] x) => (float[N, 4] y) { y = Elu <alpha = 0.5> (x) }
  no_match:
    - g (float[N, 4] x) => (float[N, 4] y) { y = Celu(x) }
