version: 1
rule: resize-bound
summary: States the range of sizes that torchvision's detectors resize a picture to, which TensorRT cannot work out
match:
  longest: Cast(ReduceMax(sides, keepdims=0))
  scale: Min(_, Mul(Reciprocal(longest), largest) | Div(largest, longest))
  stretched: Mul(Cast(side), scale)
  y: Floor(stretched)
where:
  - is_from_shapes(y) and is_scalar(largest) and largest > 0 and is_one_of(side, sides)
replace:
  # TensorRT bounds the side and the scale separately, and for a wide range of sizes then asks for petabytes.
  # It also needs to know that the size is not 0, at which the model could not run anyway.
  y: Max(Min(Floor(stretched), largest), 1.0)
examples:
  match:
    - |
      height (float[H, W] x) => (float y) <int64 first = {0}, float usual = {2}, float largest = {1333}> {
        sides = Shape(x)
        side = Gather(sides, first)
        length = Cast <to = 1> (side)
        most = ReduceMax <keepdims = 0> (sides)
        longest = Cast <to = 1> (most)
        limit = Div(largest, longest)
        scale = Min(usual, limit)
        stretched = Mul(length, scale)
        y = Floor(stretched)
      }
  no_match:
    - |
      another_picture (float[H, W] x, float[N] other) => (float y) <float usual = {2}, float largest = {1333}> {
        sides = Shape(x)
        side = Size(other)
        length = Cast <to = 1> (side)
        most = ReduceMax <keepdims = 0> (sides)
        longest = Cast <to = 1> (most)
        limit = Div(largest, longest)
        scale = Min(usual, limit)
        stretched = Mul(length, scale)
        y = Floor(stretched)
      }
