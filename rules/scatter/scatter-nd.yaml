version: 1
rule: scatter-nd
summary: ScatterND with a reduction, together with the Gather of its updates
fallback: true
match:
  updates: Gather(table, sources, axis=0) | GatherND(table, source_column) | table
  y: ScatterND(data, index, updates, reduction=reduction)
where:
  - reduction != "none"
  - sources is None or rank(sources) == rank(index) - 1
  - source_column is None or shape(source_column)[-1] == 1 and rank(source_column) == rank(index)
let:
  is_pooling: has_no_upper_bound(data) and rank(index) == 2 and shape(index)[1] == 1
variants:
  - where:
      - not is_pooling
    replace:
      y: >-
        ScatterReduceND(data, index, table, source_column if source_column else sources,
        reduction=reduction, from_zeros=is_all_zeros(data))
  - summary: Pooling over the graphs of a batch. Only float32 with an index for each element needs no workspace
    where:
      - is_pooling and sources is None and source_column is None
    let:
      wide: '"float32" if is_float(data) else dtype(data)'
    replace:
      expanded: Expand(Reshape(index, [-1, *[1] * (rank(data) - 1)]), Shape(updates))
      totals: >-
        ScatterReduceElements(Cast(data, to=wide), expanded, Cast(updates, to=wide), reduction=reduction,
        from_zeros=is_all_zeros(data))
      y: Cast(totals, to=dtype(data))
examples:
  match:
    - |
      messages (float[N, 4] x, int64[E, 1] from, int64[E, 1] to) => (float[N, 4] y) {
        messages = GatherND(x, from)
        y = ScatterND <reduction = "add"> (x, to, messages)
      }
    - |
      cells (float[3, 5] x, int64[2, 7, 2] index, float[2, 7] updates) => (float[3, 5] y) {
        y = ScatterND <reduction = "min"> (x, index, updates)
      }
  no_match:
    - |
      overwrites (float[3, 5] x, int64[2, 1] index, float[2, 5] updates) => (float[3, 5] y) {
        y = ScatterND(x, index, updates)
      }
