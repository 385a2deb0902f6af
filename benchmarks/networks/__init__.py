"""Times whole networks on a GPU: PyTorch's convolutions and products with the plugins between them, in one CUDA graph.

They stand in for engines, and their times are not an engine's latency.

    python -m benchmarks.networks --jobs 13 --json results.json
    python -m benchmarks.networks bert dlrm
    python -m benchmarks.networks --dry-run      no GPU: check small copies with the plugins' references
"""
