version: 1
rule: stft
summary: An STFT that TensorRT refuses, as it takes only a real signal and a stored window, or would store a huge matrix for
fallback: true
parameters:
  longer_than: 4096  # TensorRT multiplies by a matrix, which takes 67 MB for frames of this length.
match:
  y: STFT(x, step, window, length, onesided=onesided)
let:
  frame: int(length) if length else size(window)
  is_complex: rank(x) == 3 and shape(x)[2] == 2
  suits_tensorrt: not is_complex and is_constant(step, window, length) and frame <= longer_than
variants:
  - where:
      - suits_tensorrt and window and is_computed(window)
    replace:
      y: STFT(x, step, reshape(window, shape(window)), length, onesided=onesided)
  - where:
      - is_constant(length) and not suits_tensorrt
    replace:
      signal: x if rank(x) == 3 else Unsqueeze(x, [2])
      firsts: Range(0, Sub(Gather(Shape(x), 1), frame - 1), Reshape(Cast(step, to="int64"), []))
      frames: Gather(signal, Add(Unsqueeze(firsts, [1]), Range(0, frame, 1)), axis=1)
      y: FourierTransform(Mul(frames, Unsqueeze(window, [1])) if window else frames, axis=2, onesided=onesided)
examples:
  match:
    - |
      computed_window (float[N, 40, 1] x) => (float[N, 9, 5, 2] y) <int64 step = {4}, int64 length = {8}> {
        window = HannWindow(length)
        y = STFT(x, step, window, length)
      }
    - |
      given_window (float[N, L, 1] x, float[6] window) => (float[N, ?, 4, 2] y) <int64 step = {4}> {
        y = STFT(x, step, window)
      }
    - |
      complex_signal (float[N, 41, 2] x) => (float[N, 12, 8, 2] y) <int32 step = {3}, int32 length = {8}> {
        y = STFT <onesided = 0> (x, step, , length)
      }
  no_match:
    - |
      stored_window (float[N, 40, 1] x) => (float[N, 10, 3, 2] y) <int64 step = {4}, float[4] window = {0, 1, 2, 1}> {
        y = STFT(x, step, window)
      }
