version: 1
rule: repeat-interleave
summary: "`torch.repeat_interleave` by computed counts, such as the durations of phonemes, as one Gather"
variants:
  - summary: Along a dynamic axis, the older exporter writes a Loop
    match:
      pieces: Loop(_, _, SequenceEmpty(**_), **_)
      y: ConcatFromSequence(pieces, axis=axis)
    let:
      found: repeated_in_loop(pieces, axis)
  - summary: Along a static one, it writes nodes for each row, and the host would wait for the size of each
    match:
      y: Concat(*Reshape(Expand(Unsqueeze(rows[i], _), _), _, allowzero=_), axis=axis)
    let:
      found: repeated_in_pieces(y)
where:
  - len(found) == 2 and rank(found[1]) == 1 and dtype(found[1]) == "int64" and not is_from_shapes(found[1])
check_ranges:
  found[1]: "[0, 4]"
replace:
  starts: CumSum(Concat([0], found[1], axis=0), 0)
  total: Min(Gather(starts, [-1]), 2**24)  # The builder needs an upper bound.
  # A place in the result belongs to the last row that starts at or before it.
  zeros: ConstantOfShape(total, value=constant([0], starts))
  marks: ScatterReduceElements(zeros, starts, Expand(constant(1, starts), Shape(starts)), reduction="add")
  y: Gather(found[0], Sub(CumSum(marks, 0), 1), axis=axis)
examples:
  match:
    - |
      loop (float[N, 2] x, int64[N] counts) => (float[?, 2] y)
      <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[3] any = {-1, -1, -1},
       int64[3] ones = {1, 1, 1}, int64[2] merged = {-1, 2}> {
        length = Shape(counts)
        nothing = SequenceEmpty()
        pieces = Loop(length, "", nothing) <body = one_row (int64 step, bool going, earlier) => (goes_on, longer) {
          at = Unsqueeze(step, zero)  row = Gather(x, at)  count = Gather(counts, at)  lifted = Unsqueeze(row, one)
          wanted = Concat <axis = 0> (one, count, two)  is_any = Equal(wanted, any)  sizes = Where(is_any, ones, wanted)
          copies = Expand(lifted, sizes)  piece = Reshape(copies, merged)
          longer = SequenceInsert(earlier, piece)  goes_on = Identity(going)
        }>
        y = ConcatFromSequence <axis = 0> (pieces)
      }
  no_match:
    - |
      fixed_counts (float[2, 2] x) => (float[6, 2] y) <int64[1] one = {1}, int64[3] sizes = {1, 3, 2}, int64[2] merged = {-1, 2}> {
        a, b = Split <num_outputs = 2> (x)
        a1 = Unsqueeze(a, one)  a2 = Expand(a1, sizes)  a3 = Reshape(a2, merged)
        b1 = Unsqueeze(b, one)  b2 = Expand(b1, sizes)  b3 = Reshape(b2, merged)
        y = Concat <axis = 0> (a3, b3)
      }
