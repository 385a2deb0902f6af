"""Operators that TensorRT lacks, and whose plugins are too simple to have a file of cases each."""

import torch
from torch.nn import functional

from .. import Case, Data, benchmark, plugin_class

_BIT_OPERATIONS = {"and": torch.bitwise_and, "xor": torch.bitwise_xor, "left": torch.bitwise_left_shift}


@benchmark(usual={"shape": (4096, 2048), "operation": "xor"})
def bitwise(data: Data, shape: tuple[int, ...], operation: str, dtype: torch.dtype = torch.int32, scalar=False) -> Case:
    a = data.integers(*shape, low=-(2**31), high=2**31, dtype=dtype)
    b = data.integers(*((1,) if scalar else shape), high=31, dtype=dtype)
    plugin = plugin_class("BitwisePlugin")(operation=operation)
    return Case(plugin, [a, b], _BIT_OPERATIONS[operation], dynamic={0: [0]} if scalar else True)


@benchmark(usual={"shape": (4096, 2048)})
def bit_cast(data: Data, shape: tuple[int, ...]) -> Case:
    """PyTorch's view moves no data, so the peer copies it, as a layer of an engine must."""
    x = data.normal(*shape, dtype=torch.float32)
    return Case(plugin_class("BitCastPlugin")(to="int32"), [x], lambda x: x.view(torch.int32).clone())


@benchmark(
    small={"shape": (64, 100, 1), "operation": "log_sum_exp"},
    usual={"shape": (32768, 192, 1), "operation": "product"},
    usual_columns={"shape": (8, 1024, 768), "operation": "log_sum_exp"},
)
def cumulative(data: Data, shape: tuple[int, int, int], operation: str) -> Case:
    """The middle axis is accumulated. The factors lie so near 1 that their product stays in range."""
    function = torch.cumprod if operation == "product" else torch.logcumsumexp
    x = data.normal(*shape, scale=shape[1] ** -0.5).exp() if operation == "product" else data.normal(*shape)
    return Case(
        plugin_class("CumulativePlugin")(operation=operation, axis=1),
        [x],
        lambda x: function(x.squeeze(2), 1).view_as(x),
        reference=lambda x: function(x.double(), 1),
        compile=None if operation == "log_sum_exp" else {},
        tolerance=1e-3 if x.dtype == torch.float32 else None,  # the rounding errors of a long product add up
    )


@benchmark(
    small={"batch": 1, "tokens": 1, "heads": 4, "widths": (32, 32)},
    usual={"batch": 16, "tokens": 1, "heads": 32, "widths": (128, 128)},
    usual_prompt={"batch": 1, "tokens": 512, "heads": 32, "widths": (128, 128)},
)
def linear_attention(data: Data, batch: int, tokens: int, heads: int, widths: tuple[int, int]) -> Case:
    """The gated delta rule. The peer is the form in chunks of 64 tokens, which spends its time in matrix products."""
    key_width, value_width = widths
    query, value = (data.normal(batch, tokens, heads * width) for width in widths)
    key = functional.normalize(data.normal(batch, tokens, heads, key_width), dim=-1).flatten(2)
    past = data.normal(batch, heads, key_width, value_width)
    decay, rate = data.uniform(batch, tokens, heads, low=-0.2, high=0), data.uniform(batch, tokens, heads)

    def in_chunks(query, key, value, past, decay, rate):
        by_head = [each.unflatten(2, (heads, -1)).transpose(1, 2).float() for each in (query, key, value, decay, rate)]
        state, results = past.float(), []
        for q, k, v, gates, beta in zip(*(each.split(64, 2) for each in by_head), strict=True):
            gates = gates.cumsum(2)
            fading = (gates - gates.mT).exp().tril()
            update = beta * (v - gates.exp() * (k @ state))
            if q.shape[2] > 1:
                update = torch.linalg.solve_triangular(
                    beta * (k @ k.mT) * fading, update, upper=False, unitriangular=True
                )
            results.append(gates.exp() * (q @ state) + (q @ k.mT * fading) @ update)
            state = gates[:, :, -1:].exp() * state + (k * (gates[:, :, -1:] - gates).exp()).mT @ update
        result = torch.cat(results, 2).transpose(1, 2).flatten(2) * key_width**-0.5
        return result.to(query.dtype), state.to(past.dtype)

    return Case(
        plugin_class("RecurrentAttention")(query_heads=heads, value_heads=heads),
        [query, key, value, past, decay, rate],
        in_chunks,
        dynamic={at: {0: "batch"} if at == 3 else {0: "batch", 1: "tokens"} for at in range(6)},
        compile={} if tokens == 1 else None,
        operations=7 * tokens * past.numel(),
        unit="float32",
    )
