version: 1
rule: compress
summary: Compress, as the positions of its true elements and a Gather
fallback: true
match:
  y: Compress(x, condition, axis=axis)
let:
  along: 0 if axis is None else axis
  length: size(x) if axis is None else shape(x)[axis]
replace:
  data: Reshape(x, [-1]) if axis is None and rank(x) != 1 else x
  # A condition may be longer than the axis, and the rest of it is then ignored.
  within: condition if size(condition) == length else Slice(condition, [0], Gather(Shape(data), [along]))
  y: Gather(data, Squeeze(NonZero(within), [0]), axis=along)
examples:
  match:
    - |
      columns (float[3, N] x, bool[N] condition) => (float[3, ?] y) { y = Compress <axis = -1> (x, condition) }
    - |
      flattened (float[3, 4] x, bool[9] condition) => (float[?] y) { y = Compress(x, condition) }
    - |
      long_condition (float[3, 4] x, bool[20] condition) => (float[?, 4] y) { y = Compress <axis = 0> (x, condition) }
  no_match:
    - |
      fixed_size (float[3] x, float[3] other, bool[3] condition) => (float[3] y) { y = Where(condition, x, other) }
