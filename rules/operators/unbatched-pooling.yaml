version: 1
rule: unbatched-pooling
summary: Pooling of one image with no batch axis, as in SuperPoint, which PyTorch's older exporter writes as invalid ONNX
fallback: true
priority: 1  # the other rules for pooling expect a batch axis
operators:
  pool: AveragePool MaxPool
match:
  y: pool(x, kernel_shape=kernel, **rest)
where:
  - rank(x) == len(kernel) + 1
replace:
  y: Squeeze(pool(Unsqueeze(x, [0]), kernel_shape=kernel, **rest), [0])
examples:
  match:
    - g (float[2, H, W] x) => (float[2, H, W] y) { y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x) }
  no_match:
    - g (float[N, 2, 9] x) => (float[N, 2, 7] y) { y = MaxPool <kernel_shape = [3]> (x) }
