"""What surrounds the pipeline in a run: the hashes of its inputs, the cache of conversions, and the reports."""
