"""Runs every plugin on drawn shapes, checks the results, and lists the shapes on which it is slow. See docs/sweep.md.

python -m benchmarks.sweep --rows 600 --seed 1 --json sweep.json
python -m benchmarks.sweep reduce sort --rows 40 --dry-run       no GPU: small shapes, in the interpreter
python -m benchmarks.sweep --seed 1 --only reduce:7 --full       one row again, with torch.compile too
"""
