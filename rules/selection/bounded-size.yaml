version: 1
rule: bounded-size
summary: NonZero or Unique of a tensor whose own size was computed, such as a mask as long as `lengths.max()`
# The builder needs an upper bound for the result of such a node, and cannot derive one from a computed size.
backends: tensorrt-rtx
fallback: true
priority: 1
parameters:
  most_elements: 16777216
functions:
  bounded(t, axis): with_length(t, axis, Gather(Shape(BoundedSizePlugin(t, axis=axis, at_most=most_elements)), [0]))
  # The Gather gives the axis the bounded length. The Reshape is there to fail if that would cut anything off.
  with_length(t, axis, length): >-
    Gather(Reshape(t, Concat(*[length if a == axis else [0] for a in range(rank(t))], axis=0)),
    Range(0, Squeeze(length, [0]), 1), axis=axis)
  # An empty tensor must not cause a division by zero.
  divisors(sizes): not_zero(Reshape(sizes, [-1, 1]))
  not_zero(t): Where(Equal(t, 0), 1, t)
variants:
  - match:
      y: NonZero(x)
    where:
      - has_computed_size(x)
    replace:
      flat: Reshape(x, [-1])
      places: NonZero(bounded(flat, 0))
      strides: divisors([product(shape(x)[a + 1:]) for a in range(rank(x))])
      y: places if rank(x) == 1 else Mod(Div(places, strides), divisors(shape(x)))
  - match:
      "*results": Unique(x, axis=axis, sorted=ordered)
    let:
      along: 0 if axis is None else axes_of([axis], x)[0]
    where:
      - has_computed_size(x)
    replace:
      data: Reshape(x, [-1]) if axis is None else x
      "*results": Unique(bounded(data, along), axis=along, sorted=ordered)
examples:
  match:
    - |
      valid_frames (int64[B] lengths) => (int64[2, ?] y) <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
        longest = ReduceMax <keepdims = 0> (lengths)
        frames = Range(zero, longest, one)
        ends = Unsqueeze(lengths, last)
        mask = Less(frames, ends)
        y = NonZero(mask)
      }
    - |
      repeated (int64[T] x, int64[B] times) => (int64[?] y, int64[?] counts) {
        most = ReduceMax(times)
        tiled = Tile(x, most)
        y, firsts, inverse, counts = Unique(tiled)
      }
  no_match:
    - |
      padded (bool[B, T] mask) => (int64[2, ?] y) { y = NonZero(mask) }
    - |
      sliced (bool[T] mask, int64[B] lengths) => (int64[1, ?] y) <int64[1] zero = {0}> {
        longest = ReduceMax(lengths)
        frames = ConstantOfShape(longest)
        length = Shape(frames)
        valid = Slice(mask, zero, length)
        y = NonZero(valid)
      }
