"""Times the plugins on a GPU, through the plugin host and the native library, beside PyTorch and the card's limits.

Each file in cases/ holds functions that make a Case from sizes; cases/clip.py is the shortest.

    python -m benchmarks.kernels --jobs 15            everything, compiled in 15 processes
    python -m benchmarks.kernels clip --dry-run       no GPU: compile, run the peers, check the result
    python -m benchmarks.kernels clip --seed 1 --prepare && python -m benchmarks.kernels clip --seed 1
    python -m benchmarks.kernels clip --sizes large --shapes static --no-peers --variants
"""

from ..builtin import nvidia_plugins, plugin_class
from .calls import library_peer
from .case import Between, Case, Data, benchmark, tuned

__all__ = ["Between", "Case", "Data", "benchmark", "library_peer", "nvidia_plugins", "plugin_class", "tuned"]
