"""Linear attention, which carries a matrix for each head from token to token."""

from typing import Any, NamedTuple

import numpy as np

from onnx2trtplug.sdk import FLOATS, Buffer, Dim, Field, Launcher, Plugin, Spec, cdiv, require, static

from ..common.shapes import differ, require_same, tile_length
from ._kernels import run_recurrence

WIDEST_KEY = 1024
AHEAD = 4


class Heads(NamedTuple):
    """How the last axes of the inputs divide into heads."""

    queries: int
    keys: int
    states: int
    outputs: int
    key_width: int
    value_width: int
    decays: int
    """The number of decays for each head: 1, or one for each row of its state."""
    rates: int
    """The number of update rates for each token: 1, or one for each head."""


class RecurrentAttention(Plugin):
    """Computes ONNX's LinearAttention: gated if there is a `decay`, and by the delta rule if there is a `rate`.

    Inputs, of float32, float16 or bfloat16: `query`, `key` and `value` [batch, tokens, heads * width]; and optionally
    the `past` state [batch, value_heads, key width, value width], the logarithm of the `decay` [batch, tokens,
    value_heads or value_heads * key width], and the update `rate` [batch, tokens, value_heads or 1]. The outputs are
    the result, the last state and, with `output_history`, the state after each token. The arithmetic is in float32.
    """

    name = "RecurrentAttention"
    query_heads: int = Field(gt=0)
    value_heads: int = Field(gt=0)
    scale: float = 0.0
    """Multiplies the result. 0 stands for one over the root of the key width."""
    output_history: bool = False

    def outputs(
        self, query: Spec, key: Spec, value: Spec, past: Spec | None = None, decay: Any = None, rate: Any = None
    ) -> list[Spec]:
        for name, each in {"query": query, "key": key, "value": value, "decay": decay, "rate": rate}.items():
            if each is not None:
                each.expect(name, FLOATS, 3)
                require(not differ(each.shape[:2], query.shape[:2]), f"{name} ({each}) does not fit query ({query})")
        heads, (batch, count, _) = self._heads(query, key, value, decay, rate), query.shape
        state = heads.states, heads.key_width, heads.value_width
        if past is not None:
            past.expect("past", FLOATS, 4)
            require(not differ(past.shape, (batch, *state)), f"past ({past}) does not fit the other inputs")
        kept = query.dtype if past is None else past.dtype
        results = [Spec(query.dtype, (batch, count, heads.outputs * heads.value_width)), Spec(kept, (batch, *state))]
        return results + [Spec(kept, (batch, count, *state))] * self.output_history

    def launch(
        self,
        run: Launcher,
        query: Buffer,
        key: Buffer,
        value: Buffer,
        past: Any = None,
        decay: Any = None,
        rate: Any = None,
    ) -> None:
        output, present, history, *_ = *run.outputs, None
        heads, (batch, count, _) = self._heads(query, key, value, decay, rate), query.shape
        for each in (key, value, decay, rate):
            if each is not None:
                require_same(run, each.shape[:2], (batch, count), "the inputs differ in their batch or tokens")
        if past is not None:
            require_same(run, past.shape, present.shape, "past does not fit the other inputs")
        inputs, results = (query, key, value, past, decay, rate), (output, present, history)
        height = tile_length(heads.key_width, WIDEST_KEY)

        def launch(columns: int, ahead: int, warps: int, when: Dim) -> None:
            arguments = inputs, results, count, self._scale(heads), heads, height, columns, ahead
            grid = batch * heads.states * cdiv(heads.value_width, columns)
            run(run_recurrence, grid, *arguments, when=when, num_warps=warps)

        # A few tokens take the time of moving the state, for which wide tiles are best. Many take the sum of their
        # latencies, which is least for narrow tiles of one warp that load ahead, if their registers have room for that.
        has_room = height * (1 + heads.outputs // heads.states) <= 1024 and heads.outputs <= 4 * heads.states
        # Narrow tiles spend as long on the sums of short keys as of long ones, which shows once they fill the GPU.
        repays = batch * heads.states * heads.value_width <= 16384 if height < 128 else 1
        is_long = (count >= 3 * AHEAD) & repays if has_room and history is None else 0
        launch(min(32, 8192 // height), 0, 4, when=1 - is_long)
        launch(max(min(4, 512 // height), 1), AHEAD, 1, when=is_long)

    def reference(self, query: Any, key: Any, value: Any, past: Any = None, decay: Any = None, rate: Any = None) -> Any:
        heads, (batch, count, _) = self._heads(query, key, value, decay, rate), query.shape

        def by_head(array: np.ndarray, given: int, wanted: int) -> np.ndarray:
            split = array.astype(np.float64).reshape(batch, count, given, array.shape[2] // given)
            return split.repeat(wanted // given, axis=2)

        queries, keys = by_head(query, heads.queries, heads.outputs), by_head(key, heads.keys, heads.states)
        values = by_head(value, heads.states, heads.states)
        gates = None if decay is None else np.exp(by_head(decay, heads.states, heads.states))
        history = np.zeros((batch, count, heads.states, heads.key_width, heads.value_width))
        state = np.zeros((batch, *history.shape[2:])) if past is None else past.astype(np.float64)
        for token in range(count):
            k, update = keys[:, token], values[:, token]
            if gates is not None:
                state = state * gates[:, token, :, :, None]
            if rate is not None:
                update = rate[:, token, :, None].astype(np.float64) * (update - np.einsum("bhkv,bhk->bhv", state, k))
            state = history[:, token] = state + k[..., None] * update[..., None, :]
        result = np.einsum("bthk,bthkv->bthv", queries, history.repeat(heads.outputs // heads.states, axis=2))
        result = self._scale(heads) * result.reshape(batch, count, heads.outputs * heads.value_width)
        return [result, state, history][: 2 + self.output_history]

    def sample(
        self, random: Any, query: Any, key: Any, value: Any, past: Any = None, decay: Any = None, rate: Any = None
    ) -> Any:
        """With longer keys, a decay above 0 or a rate outside 0 to 1, the state would grow without bound."""
        longest = self._heads(query, key, value, decay, rate).key_width ** -0.5
        decay = None if decay is None else random.uniform(-1, 0, decay.shape)
        rate = None if rate is None else random.uniform(0, 1, rate.shape)
        return [query, random.uniform(-longest, longest, key.shape), value, past, decay, rate]

    def _scale(self, heads: Heads) -> float:
        return self.scale or heads.key_width**-0.5

    def _heads(self, query: Any, key: Any, value: Any, decay: Any, rate: Any) -> Heads:
        packed_query, packed_key, packed_value = (
            static(each.shape[2], "the last axis") for each in (query, key, value)
        )
        queries, states = self.query_heads, self.value_heads
        key_width, value_width, outputs = packed_query // queries, packed_value // states, max(queries, states)
        require(0 < key_width <= WIDEST_KEY and value_width > 0, f"a key must have 1 to {WIDEST_KEY} elements")
        keys = max(packed_key // key_width, 1)
        remainders = packed_query % queries, packed_key - keys * key_width, packed_value % states
        require(not any((*remainders, states % keys, outputs % queries, outputs % states)), "the heads do not divide")
        decays = states if decay is None else static(decay.shape[2], "the last axis of decay")
        rates = 1 if rate is None else static(rate.shape[2], "the last axis of rate")
        require(decays in (states, states * key_width), "decay needs a value for each head, or each element of a key")
        require(rates in (1, states), "rate needs one value, or one for each head")
        return Heads(queries, keys, states, outputs, key_width, value_width, decays // states, rates)
