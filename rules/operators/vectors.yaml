version: 1
rule: vectors
summary: Softmax or ArgMax of a vector, which TensorRT-RTX refuses, as that of a matrix with one row
fallback: true
backends: tensorrt-rtx
operators:
  softmax: Hardmax LogSoftmax Softmax
  extreme: ArgMax ArgMin
where:
  - rank(x) == 1
variants:
  - match:
      y: softmax(x, axis=_)
    replace:
      y: Squeeze(softmax(Unsqueeze(x, [0]), axis=1), [0])
  - match:
      y: extreme(x, axis=_, **rest)
    replace:
      y: Squeeze(extreme(Unsqueeze(x, [0]), axis=1, **rest), [0])

examples:
  match:
    - g (float[N] x) => (float[N] y) { y = Softmax <axis = 0> (x) }
    - g (float[5] x) => (float[5] y) { y = LogSoftmax(x) }
    - g (float[N] x) => (int64 y) { y = ArgMax <keepdims = 0> (x) }
    - g (int64[9] x) => (int64[1] y) { y = ArgMin <select_last_index = 1> (x) }
  no_match:
    - g (float[1, N] x) => (float[1, N] y) { y = Softmax(x) }
