version: 1
rule: masked-assignment
summary: "`x[mask] = source[mask]` and the like as a Where, so that no size depends on data"
patterns:
  found(m): Transpose(NonZero(m), perm=[1, 0])
  rows(m): Squeeze(found(m), [1])
  picked(t): GatherND(t, found(mask) | Unsqueeze(Expand?(rows(mask), Shape(Max?(rows(mask)))), [-1]))
  counted(m): ReduceSum(Cast(Reshape?(m, _)), *_, **_)
  # A valid model has one update for each true element, so the sizes that are given here change nothing.
  listed(v): Slice?(Reshape(Expand?(v, counted(mask) | Concat(counted(mask), *_) | _), [-1]), [0], _, [0])
match:
  lifted: Reshape(mask, _) | Unsqueeze?(Unsqueeze?(Unsqueeze?(mask, _), _), _)
  wide: Expand?(lifted, target)
let:
  # The mask picks along the leading axes.
  picks_in_place: >-
    same_shape(wide, x, source) and rank(lifted) == rank(x) and size(lifted) == size(mask)
    and shape(lifted)[:rank(mask)] == shape(mask) and shape(x)[:rank(mask)] == shape(mask)
  is_arithmetic: picks_in_place and is_float(x)
where:
  - dtype(mask) == "bool" and (number is None or (size(number) == 1 and rank(number) <= 1))
variants:
  - match: {y: "ScatterND(x, found(wide), listed(picked(source)))"}
    let: {number: None}
    where: [picks_in_place]
    replace: {y: "Where(wide, source, x)"}
  - match: {y: "ScatterND(x, found(wide), listed(number))"}
    where:
      - rank(wide) == rank(x) and (same_shape(wide, x) or (target is not None and target == shape(x)))
    replace: {y: "Where(wide, number, x)"}
  - match: {y: "ScatterND(x, found(wide), listed(Add(picked(source), number)))"}
    where: [is_arithmetic]
    replace: {y: "Where(wide, Add(source, number), x)"}
  - match: {y: "ScatterND(x, found(wide), listed(Sub(picked(source), number)))"}
    where: [is_arithmetic]
    replace: {y: "Where(wide, Sub(source, number), x)"}
  - match: {y: "ScatterND(x, found(wide), listed(Mul(picked(source), number)))"}
    where: [is_arithmetic]
    replace: {y: "Where(wide, Mul(source, number), x)"}
  - match: {y: "ScatterND(x, found(wide), listed(Div(picked(source), number)))"}
    where: [is_arithmetic]
    replace: {y: "Where(wide, Div(source, number), x)"}
  - summary: Any other values still need the positions, but not a count and the positions of single elements as well
    match:
      y: ScatterND(x, found(wide), Reshape(Expand(values, counted(mask) | Concat(counted(mask), *_)), [-1]))
    where:
      - picks_in_place and not size(values) == 1 and is_static(shape(x)[rank(mask):])
    replace:
      places: Transpose(NonZero(mask), perm=[1, 0])
      count: Gather(Shape(places), [0])
      sizes: Concat(count, shape(x)[rank(mask):], axis=0) if rank(mask) < rank(x) else count
      y: ScatterND(x, places, Expand(values, sizes))
examples:
  match:
    - |
      copy (float[N, 4] x, float[N, 4] source, bool[N, 4] mask) => (float[N, 4] y) <int64[1] flat = {-1}> {
        positions = NonZero(mask)
        found = Transpose <perm = [1, 0]> (positions)
        picked = GatherND(source, found)
        updates = Reshape(picked, flat)
        y = ScatterND(x, found, updates)
      }
    - |
      padding (int64[N, L] x, bool[N, M] mask) => (int64[N, L] y) <int64[1] flat = {-1}, int64 zero = {0}> {
        sizes = Shape(x)
        wide = Expand(mask, sizes)
        positions = NonZero(wide)
        found = Transpose <perm = [1, 0]> (positions)
        ones = Cast <to = 7> (mask)
        count = ReduceSum <keepdims = 0> (ones)
        length = Reshape(count, flat)
        zeros = Expand(zero, length)
        updates = Reshape(zeros, flat)
        y = ScatterND(x, found, updates)
      }
  no_match:
    - |
      other_mask (float[N, 4] x, float[N, 4] source, bool[N, 4] mask, bool[N, 4] other) => (float[N, 4] y)
      <int64[1] flat = {-1}> {
        positions = NonZero(mask)
        found = Transpose <perm = [1, 0]> (positions)
        other_positions = NonZero(other)
        other_found = Transpose <perm = [1, 0]> (other_positions)
        picked = GatherND(source, other_found)
        updates = Reshape(picked, flat)
        y = ScatterND(x, found, updates)
      }
