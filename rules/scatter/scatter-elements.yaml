version: 1
rule: scatter-elements
summary: ScatterElements with a reduction, together with the Expand of its index and the Gather of its updates
fallback: true
backends: [tensorrt-rtx]
match:
  # The older exporter cuts the updates to the shape of the index, which usually cuts nothing.
  updates: Slice?(messages, _, _)
  messages: Gather(table, sources, axis=gather_axis) | GatherND(table, source_column) | table
  y: ScatterElements(data, expanded, updates, axis=axis, reduction=reduction)
where:
  - reduction != "none"
  - same_shape(messages, updates)
  - sources is None or axes_of(gather_axis, table) == axes_of(axis, data)
  - source_column is None or shape(source_column)[1:] == [1] and axes_of(axis, data) == [0]
replace:
  y: >-
    ScatterReduceElements(data, index if index else expanded, table,
    Reshape(source_column, [-1]) if source_column else sources,
    axis=axis, reduction=reduction, from_zeros=is_all_zeros(data))
variants:
  - match:
      expanded: Expand(index, _)
    where:
      - not has_no_upper_bound(data)
      - all([size == 1 or size == full for size, full in zip(shape(index), shape(expanded)[-rank(index):])])
  - where:
      - not has_no_upper_bound(data)
    let:
      index: None
  - summary: Pooling over the graphs of a batch. Only float32 with an index for each element needs no workspace
    where:
      - has_no_upper_bound(data) and sources is None and source_column is None
    let:
      wide: '"float32" if is_float(data) else dtype(data)'
    replace:
      totals: >-
        ScatterReduceElements(Cast(data, to=wide), expanded, Cast(messages, to=wide), axis=axis, reduction=reduction,
        from_zeros=is_all_zeros(data))
      y: Cast(totals, to=dtype(data))
  # Full TensorRT has a layer for the other reductions.
  - backends: tensorrt
    where:
      - reduction == "mean"
    let:
      index: None
examples:
  match:
    - |
      messages (float[N, 4] x, int64[E] from, int64[E, 1] to) => (float[N, 4] y) <int64[2] width = {1, 4}> {
        sizes = Shape(x)
        zeros = ConstantOfShape(sizes)
        index = Expand(to, width)
        messages = Gather(x, from)
        y = ScatterElements <reduction = "add"> (zeros, index, messages)
      }
    - |
      elements (float[3, 5] x, int32[2, 7] index, float[2, 7] updates) => (float[3, 5] y) {
        y = ScatterElements <axis = -1, reduction = "max"> (x, index, updates)
      }
  no_match:
    - |
      overwrites (float[3, 5] x, int64[3, 2] index, float[3, 2] updates) => (float[3, 5] y) {
        y = ScatterElements <axis = 1> (x, index, updates)
      }
