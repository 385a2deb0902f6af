version: 1
rule: one-row-images
summary: 1-D convolutions, pools and batch norms as 2-D ones, if TensorRT-RTX fails to fuse them with the layers around them
# The builder has faults in fusing 1-D layers, as with a matrix product before them, that it lacks for an image of one row.
backends: tensorrt-rtx
fallback: true
last_resort: true
operators:
  convolve: Conv ConvTranspose
  pool: AveragePool LpPool MaxPool
where:
  - rank(x) == 3
let:
  row_strides: "[1, *(strides or [1])]"
  row_pads: "[0, pads[0], 0, pads[1]] if pads and any(pads) else None"
variants:
  - match:
      y: >-
        convolve(x, weights, bias, kernel_shape=_, strides=strides, dilations=dilations, pads=pads, output_shape=None,
        output_padding=None | [0], **rest)
    replace:
      kernel: reshape(weights, [*shape(weights)[:2], 1, -1]) if is_constant(weights) else Unsqueeze(weights, [2])
      image: >-
        convolve(Unsqueeze(x, [2]), kernel, bias, strides=row_strides, dilations=[1, *(dilations or [1])], pads=row_pads,
        **rest)
      y: Squeeze(image, [2])
  - match:
      y: pool(x, kernel_shape=window, strides=strides, dilations=None | [1], pads=pads, **rest)
    replace:
      y: Squeeze(pool(Unsqueeze(x, [2]), kernel_shape=[1, *window], strides=row_strides, pads=row_pads, **rest), [2])
  - match:
      y: BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon, momentum=_)
    check_ranges:
      variance: "[0.1, 2]"
    replace:
      y: Squeeze(BatchNormalization(Unsqueeze(x, [2]), scale, bias, mean, variance, epsilon=epsilon), [2])
examples:
  match:
    - |
      strided (float[N, 2, T] x, float[2, 1, 3] weights, float[2] bias) => (float[N, 2, ?] y) {
        y = Conv <group = 2, strides = [2], dilations = [2], pads = [3, 1]> (x, weights, bias)
      }
    - |
      same (float[1, 2, 9] x) => (float[1, 1, 9] y) <float[1, 2, 2] weights = {1, 2, 3, 4}> {
        y = Conv <auto_pad = "SAME_LOWER"> (x, weights)
      }
    - |
      up (float[N, 2, T] x, float[2, 3, 4] weights) => (float[N, 3, ?] y) {
        y = ConvTranspose <strides = [2], pads = [1, 1]> (x, weights)
      }
    - |
      pooled (float[N, 2, T] x) => (float[N, 2, ?] y) {
        y = AveragePool <kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1> (x)
      }
    - |
      norm (float[N, 2, T] x, float[2] scale, float[2] bias, float[2] mean, float[2] variance) => (float[N, 2, T] y) {
        y = BatchNormalization <epsilon = 0.1> (x, scale, bias, mean, variance)
      }
  no_match:
    - |
      image (float[1, 2, 9, 9] x, float[4, 2, 1, 1] weights) => (float[1, 4, 9, 9] y) { y = Conv(x, weights) }
