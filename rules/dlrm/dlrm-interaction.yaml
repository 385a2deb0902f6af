version: 1
rule: dlrm-interaction
summary: DLRM's dot products of all pairs of feature vectors, with the embedding lookups and bags that feed them
parameters:
  table_file: false  # keep the tables in a file beside the engine; each of the next two implies it
  table_type: ""     # store them there as float16, bfloat16 or int8
  gpu_share: 1.0     # the other rows stay in pinned host memory
  frequencies: ""    # a file from `onnx2trtplug frequencies`, which says which rows go on the GPU
  padding: 8         # pad the output, and the next layer's weights, to a multiple of this
patterns:
  moved(t): Reshape?(Transpose?(Flatten?(Reshape?(Transpose?(t, **_), **_), **_), **_), **_)
  cut(t): Slice?(Slice?(t, **_), **_)
match:
  products: MatMul(stack, mirrored) | Einsum(stack, stack, equation=equation)
  # These lines only find the way back to `products`. The helper `triangle` checks which products the indices pick.
  all: moved(cut(products))
  row[i]: Squeeze?(cut(Gather?(cut(products), **_)), **_)
  picked: moved(Gather(all, **_) | GatherND(all, **_) | GatherElements(all, **_)) | Concat(*row[i], axis=1)
  interaction: Concat(dense, picked, axis=1)
where:
  - multiplies_rows(equation) if equation else is_transpose(mirrored, stack)
  - form
let:
  form: triangle([picked] if picked else row, products)
  inputs: dlrm_inputs(stack, dense, products)
  dense_last: false
  multiple: 1
replace:
  interaction: &plugin >-
    DLRM_INTERACTIONS_TRT(*inputs[0], sources=inputs[1], embeddingSize=shape(dense)[1],
    upperTriangle=form[0], diagonal=form[1], denseLast=dense_last, outputPaddingGranularity=multiple,
    tablesInFile=table_file, tableType=table_type, embeddingWeightsOnGpuPart=gpu_share,
    rowFrequenciesFilepath=frequencies)
variants:
  - summary: The dense vector, then the products
    match:
      interaction: &dense_first Concat(dense, picked, axis=1) | Concat(dense, *row[i], axis=1)
  - summary: The products, then the dense vector
    match:
      interaction: &dense_last Concat(picked, dense, axis=1)
    let:
      dense_last: true
  - summary: With further features, or padding of the model's own
    match:
      interaction: Concat(dense, picked, *rest, axis=1)
    replace:
      features: *plugin
      interaction: Concat(features, *rest, axis=1)
  # TensorRT copies a product's operand to pad it to a multiple of 8, so the plugin writes those zeros itself.
  - summary: The dense vector, then the products, padded for the next layer
    match:
      interaction: *dense_first
      layer: &layer Gemm(interaction, weights, bias, transB=transposed, alpha=alpha, beta=beta) | MatMul(interaction, weights)
    where: &can_pad
      - is_constant(weights) and rank(weights) == 2 and not is_read_elsewhere(interaction)
      - padding > 1 and shape(weights)[transposed or 0] % padding != 0
    let:
      multiple: padding
    replace: &padded
      features: *plugin
      layer: >-
        Gemm(features, pad_to_multiple(weights, transposed or 0, padding), bias, transB=transposed, alpha=alpha, beta=beta)
        if producer(layer) == "Gemm" else MatMul(features, pad_to_multiple(weights, 0, padding))
  - summary: The products, then the dense vector, padded for the next layer
    match:
      interaction: *dense_last
      layer: *layer
    where: *can_pad
    let:
      dense_last: true
      multiple: padding
    replace: *padded
examples:
  match:
    - |
      lookups (float[N, 4] x, int64[N, 2] ids) => (float[N, 7] y)
      <float[2, 4] first = {1, 2, 3, 4, 5, 6, 7, 8}, float[3, 4] second = {0, 1, 0, 2, 0, 3, 9, 8, 7, 6, 5, 4},
       int64 zero = {0}, int64 one = {1}, int64[3] shape = {-1, 3, 4}, int64[3, 2] pairs = {1, 0, 2, 0, 2, 1}> {
        left = Gather<axis = 1>(ids, zero)
        right = Gather<axis = 1>(ids, one)
        a = Gather(first, left)
        b = Gather(second, right)
        joined = Concat<axis = 1>(x, a, b)
        stack = Reshape(joined, shape)
        mirrored = Transpose<perm = [0, 2, 1]>(stack)
        products = MatMul(stack, mirrored)
        turned = Transpose<perm = [1, 2, 0]>(products)
        chosen = GatherND(turned, pairs)
        picked = Transpose(chosen)
        y = Concat<axis = 1>(x, picked)
      }
    - |
      upper_with_diagonal (float[N, 4] x, float[N, 1, 4] other) => (float[N, 7] y)
      <int64[1] axis = {1}, int64[3] places = {0, 1, 3}> {
        first = Unsqueeze(x, axis)
        stack = Concat<axis = 1>(first, other)
        products = Einsum<equation = "bik,bjk->bij">(stack, stack)
        flat = Flatten(products)
        picked = Gather<axis = 1>(flat, places)
        y = Concat<axis = 1>(x, picked)
      }
  no_match:
    - |
      no_triangle (float[N, 4] x, float[N, 1, 4] other) => (float[N, 7] y)
      <int64[1] axis = {1}, int64[3] places = {0, 3, 1}> {
        first = Unsqueeze(x, axis)
        stack = Concat<axis = 1>(first, other)
        products = Einsum<equation = "bik,bjk->bij">(stack, stack)
        flat = Flatten(products)
        picked = Gather<axis = 1>(flat, places)
        y = Concat<axis = 1>(x, picked)
      }
    - |
      products_of_columns (float[N, 2] x, float[N, 1, 2] other) => (float[N, 5] y)
      <int64[1] axis = {1}, int64[3] places = {0, 1, 3}> {
        first = Unsqueeze(x, axis)
        stack = Concat<axis = 1>(first, other)
        products = Einsum<equation = "bki,bkj->bij">(stack, stack)
        flat = Flatten(products)
        picked = Gather<axis = 1>(flat, places)
        y = Concat<axis = 1>(x, picked)
      }
