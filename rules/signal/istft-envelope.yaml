version: 1
rule: istft-envelope
summary: The scatters, one for each element of the window, by which `torch.istft` of a batch finds its divisor, as one
match:
  y: ScatterND(_, index, updates, reduction="add")
let:
  # found: the tensor that the first scatter adds to, the offset of each one's indices, and the number that each adds.
  found: window_in_scatters(y)
where:
  - is_float(y) and "ScatterND" not in readers(y, through=["Identity"])
  - len(found) == 3
replace:
  places: Add(Unsqueeze(Cast(index, to="int64"), [1]), reshape(found[1], [-1, 1]))
  window: Expand(constant(reshape(found[2], [-1, *[1] * (rank(y) - 1)]), y), Shape(Unsqueeze(updates, [1])))
  y: ScatterND(found[0], places, window, reduction="add")
examples:
  match:
    - |
      three_frames (float[7, N] x) => (float[7, N] y)
      <int64[3, 1] odd = {1, 3, 5}, int64[3, 1] even = {0, 2, 4}, float half = {0.5}, float two = {2}, int64[1] frames = {3}> {
        batch = Shape <start = 1> (x)
        sizes = Concat <axis = 0> (frames, batch)
        halves = Expand(half, sizes)
        twos = Expand(two, sizes)
        partial = ScatterND <reduction = "add"> (x, odd, halves)
        y = ScatterND <reduction = "add"> (partial, even, twos)
      }
  no_match:
    - |
      other_frames (float[7] x) => (float[7] y)
      <int64[3, 1] first = {1, 3, 6}, int64[3, 1] second = {0, 2, 4}, float[3] ones = {1, 1, 1}> {
        partial = ScatterND <reduction = "add"> (x, first, ones)
        y = ScatterND <reduction = "add"> (partial, second, ones)
      }
    - |
      other_numbers (float[7] x) => (float[7] y)
      <int64[3, 1] odd = {1, 3, 5}, int64[3, 1] even = {0, 2, 4}, float[3] values = {1, 2, 3}> {
        partial = ScatterND <reduction = "add"> (x, odd, values)
        y = ScatterND <reduction = "add"> (partial, even, values)
      }
