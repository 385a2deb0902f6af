version: 1
rule: recurrent-state
summary: A recurrent layer in an If, of which only the last state is read. The builder fails unless all states are read too
backends: tensorrt-rtx
fallback: true
operators:
  op: GRU LSTM RNN
match:
  states, *lasts: op(*inputs, layout=0, **attributes)
let:
  read: "[last for last in lasts if last and readers(last)]"
where:
  - len(read) > 0 and is_in_a_branch(read[0]) and not (states and readers(states))
replace:
  steps, *finals: op(*inputs, **attributes, num_outputs=1 + len(lasts))
  "*lasts": "[Gather(Concat(Unsqueeze(final, [0]), steps, axis=0), 0) if last else None for final, last in zip(finals, lasts)]"

examples:
  match:
    - |
      cell (float[1, B, 1] x, bool c) => (float[1, B, 1] y) <float[1, 4, 1] weights = {1, 2, 3, 4}> {
        y = If(c) <then_branch = step () => (float[1, B, 1] memory) {
          states, hidden, memory = LSTM <hidden_size = 1> (x, weights, weights)
        }, else_branch = skip () => (float[1, B, 1] same) { same = Identity(x) }>
      }
  no_match:
    - |
      no_branch (float[T, 1, 1] x) => (float[1, 1, 1] y) <float[1, 3, 1] weights = {1, 2, 3}> {
        states, y = GRU <hidden_size = 1> (x, weights, weights)
      }
