"""The kernel of linear attention. `HEADS` is a `Heads`, and `inputs` and `results` are those of the plugin."""

from typing import Any

from onnx2trtplug.sdk import kernel, tl


@kernel
def load_token(
    inputs: Any, token: tl.tensor, exists: tl.tensor, head: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    HEADS: tl.constexpr,
) -> tuple:  # fmt: skip
    """Load what one state needs of a token: the key, the value, the decay, the rate and then each query."""
    QUERIES: tl.constexpr = HEADS[0]
    KEYS: tl.constexpr = HEADS[1]
    STATES: tl.constexpr = HEADS[2]
    OUTPUTS: tl.constexpr = HEADS[3]
    KEY_WIDTH: tl.constexpr = HEADS[4]
    VALUE_WIDTH: tl.constexpr = HEADS[5]
    DECAYS: tl.constexpr = HEADS[6]
    RATES: tl.constexpr = HEADS[7]
    query, key, value, decay, rate = inputs[0], inputs[1], inputs[2], inputs[4], inputs[5]
    own, is_row = token * STATES + head, exists & (rows < KEY_WIDTH)
    k = tl.load(key + (token * KEYS + head // (STATES // KEYS)) * KEY_WIDTH + rows, is_row, 0.0)
    v = tl.load(value + own * VALUE_WIDTH + columns, exists & (columns < VALUE_WIDTH), 0.0)
    gates, beta = 0.0, 0.0
    if decay is not None:
        gates = tl.load(decay + own, exists, 0.0) if DECAYS == 1 else tl.load(decay + own * DECAYS + rows, is_row, 0.0)
    if rate is not None:
        beta = tl.load(rate + token * RATES + head % RATES, exists, 0.0)
    loaded: Any = (k, v, gates, beta)
    for reader in tl.static_range(OUTPUTS // STATES):
        query_head = token * QUERIES + (head * (OUTPUTS // STATES) + reader) // (OUTPUTS // QUERIES)
        loaded += (tl.load(query + query_head * KEY_WIDTH + rows, is_row, 0.0),)
    return loaded


@kernel
def take_token(
    state: tl.tensor, loaded: Any, output: tl.tensor, columns: tl.tensor, exists: tl.tensor, SETTINGS: tl.constexpr
) -> tl.tensor:
    """Return the state after a token, and store what each query reads from it."""
    SCALE: tl.constexpr = SETTINGS[0]
    VALUE_WIDTH: tl.constexpr = SETTINGS[1]
    HAS_DECAY: tl.constexpr = SETTINGS[2]
    HAS_RATE: tl.constexpr = SETTINGS[3]
    k, update = as_column(loaded[0]), loaded[1].to(tl.float32)
    if HAS_DECAY:
        state *= tl.exp(as_column(loaded[2]))
    if HAS_RATE:
        update = loaded[3].to(tl.float32) * (update - tl.sum(state * k, 0, keep_dims=len(columns.shape) == 2))
    state += k * update
    for reader in tl.static_range(len(loaded) - 4):
        result = SCALE * tl.sum(state * as_column(loaded[4 + reader]), 0, keep_dims=len(columns.shape) == 2)
        tl.store(output + reader * VALUE_WIDTH + columns, result, exists & (columns < VALUE_WIDTH))
    return state


@kernel
def as_column(values: tl.tensor) -> tl.tensor:
    return (values[:, None] if len(values.shape) == 1 else values).to(tl.float32)


@kernel
def run_recurrence(
    inputs: Any, results: Any, count: tl.tensor, SCALE: tl.constexpr, HEADS: tl.constexpr, HEIGHT: tl.constexpr,
    COLUMNS: tl.constexpr, AHEAD: tl.constexpr,
) -> None:  # fmt: skip
    """The columns of a state never mix, so each program keeps some of them in registers through all the tokens.

    Unless AHEAD is 0, it loads that many tokens while it works on those before. Tokens past the end are then zeros,
    which change nothing.
    """
    past, output, present, history = inputs[3], results[0], results[1], results[2]
    STATES: tl.constexpr = HEADS[2]
    KEY_WIDTH: tl.constexpr = HEADS[4]
    VALUE_WIDTH: tl.constexpr = HEADS[5]
    AREA: tl.constexpr = KEY_WIDTH * VALUE_WIDTH
    WRITTEN: tl.constexpr = HEADS[3] // STATES * VALUE_WIDTH
    ACROSS: tl.constexpr = (VALUE_WIDTH + COLUMNS - 1) // COLUMNS
    SETTINGS: tl.constexpr = (SCALE, VALUE_WIDTH, inputs[4] is not None, inputs[5] is not None)
    program = tl.program_id(0)
    batch, head = (program // (ACROSS * STATES)).to(tl.int64), program // ACROSS % STATES
    rows, columns = tl.arange(0, HEIGHT), program % ACROSS * COLUMNS + tl.arange(0, COLUMNS)
    cells = rows[:, None] * VALUE_WIDTH + columns[None, :]
    is_cell = (rows < KEY_WIDTH)[:, None] & (columns < VALUE_WIDTH)[None, :]
    state = tl.zeros((HEIGHT, COLUMNS), tl.float32)
    if past is not None:
        state = tl.load(past + (batch * STATES + head) * AREA + cells, is_cell, 0.0).to(tl.float32)
    start, end = batch * count, (batch + 1) * count
    if AHEAD == 0:
        for token in range(start, end):
            loaded = load_token(inputs, token, True, head, rows, columns, HEADS)
            state = take_token(state, loaded, output + (token * STATES + head) * WRITTEN, columns, True, SETTINGS)
            if history is not None:
                tl.store(history + (token * STATES + head) * AREA + cells, state, is_cell)
    else:
        # With keys of two axes, Triton lays the state out as it loads them, and no token passes through shared memory.
        rows, columns = rows[:, None], columns[None, :]
        group: Any = ()
        for at in tl.static_range(AHEAD):
            group += (load_token(inputs, start + at, start + at < end, head, rows, columns, HEADS),)
        for first in range(start, end, AHEAD):
            following: Any = ()
            for at in tl.static_range(AHEAD, 2 * AHEAD):
                following += (load_token(inputs, first + at, first + at < end, head, rows, columns, HEADS),)
            for at in tl.static_range(AHEAD):
                place = output + ((first + at) * STATES + head) * WRITTEN
                state = take_token(state, group[at], place, columns, first + at < end, SETTINGS)
            group = following
    tl.store(present + (batch * STATES + head) * AREA + cells, state, is_cell)
