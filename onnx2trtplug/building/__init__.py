"""The build stage: TensorRT's parser and builder, in a child process.

The child imports this package, and a cached conversion does too, so it imports nothing itself.
"""
