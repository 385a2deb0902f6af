version: 1
rule: computed-size
summary: A size that the model computes from data, such as the length of synthesised speech, in a form that builds
fallback: true
operators:
  op: ArgMax ArgMin Cast Gather ReduceMax ReduceMin ReduceSum Reshape Slice Squeeze
functions:
  # TensorRT tries to compute a size on the host, as far back as the model's inputs, and fails at one that is not a
  # short list of integers. It stops at a CumSum, which changes nothing along an axis of one element.
  # The builder needs an upper bound. Given one that memory could hold, it would reserve all of that in advance.
  bounded(t, old): Min(CumSum(Reshape(t, [1] if size(old) == 1 else [size(old), 1]), -1), 2**24)
  on_device(t, old): Squeeze(bounded(t, old), [0]) if rank(old) == 0 else Reshape(bounded(t, old), shape(old))
variants:
  - match:
      y: op(x, **rest)
    where:
      - is_size_from_floats(y)
    replace:
      y: on_device(op(x, **rest), y)
  - match:
      "*parts": Split(x, **rest)
    let:
      are_sizes: "[is_size_from_floats(part) for part in parts]"
    where:
      - any(are_sizes)
    replace:
      "*pieces": Split(x, **rest, num_outputs=len(parts))
      "*parts": "[on_device(new, old) if is_size else new for new, old, is_size in zip(pieces, parts, are_sizes)]"
  - summary: The builder refuses a Resize unless it can tell that no size is negative
    match:
      sizes: Concat?(*parts, axis=0)
      y: Resize(x, roi, scales, sizes, **rest)
    where:
      - size(sizes) > 0 and is_size_from_data(sizes) and producer(sizes) != "Max"
    check_ranges:
      parts[-1]: "[1, 4]"
      parts[-2] if len(parts) > 1 else None: "[1, 4]"
    replace:
      y: Resize(x, roi, scales, Max(sizes, 0), **rest)
examples:
  match:
    - |
      speech (float[T] durations, float[1] speed) => (int64[?] frames) <int64 zero = {0}, int64 one = {1}> {
        scaled = Mul(durations, speed)
        total = ReduceSum <keepdims = 0> (scaled)
        length = Cast <to = 7> (total)
        frames = Range(zero, length, one)
      }
    - |
      crop (float[9, 9] x, float[2] bounds) => (float[?, 9] y) {
        whole = Cast <to = 7> (bounds)
        start, end = Split <num_outputs = 2> (whole)
        y = Slice(x, start, end)
      }
    - |
      to_the_original_size (float[1, 2, 4, 4] x, float[2] sides) => (float[1, 2, ?, ?] y) <int64[2] leading = {1, 2}> {
        whole = Cast <to = 7> (sides)
        sizes = Concat <axis = 0> (leading, whole)
        y = Resize <mode = "linear"> (x, "", "", sizes)
      }
    - |
      graphs (int64[100] ids) => (float[?] zeros) <int64[1] one = {1}> {
        last = ReduceMax(ids)
        count = Add(last, one)
        zeros = ConstantOfShape(count)
      }
  no_match:
    - |
      already_on_the_gpu (int64[100] ids) => (float[?] zeros) {
        end = ArgMax(ids)
        zeros = ConstantOfShape(end)
      }
    - |
      from_integers (int64[2] lengths) => (int64[?] steps) <int64 zero = {0}, int64 one = {1}> {
        longest = ReduceMax <keepdims = 0> (lengths)
        steps = Range(zero, longest, one)
      }
    - |
      not_a_size (float[T] durations) => (int64 length) {
        total = ReduceSum <keepdims = 0> (durations)
        length = Cast <to = 7> (total)
      }
