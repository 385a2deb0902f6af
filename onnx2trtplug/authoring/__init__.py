"""Tools for people who write rules: draft one, run its examples, and see why it does or does not match."""
