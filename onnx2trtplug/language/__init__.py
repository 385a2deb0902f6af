"""The rule language: reads YAML rule files into patterns, conditions and replacements."""

from .catalogue import load_rules, read_rules
from .rules import Rule, Variant

__all__ = ["Rule", "Variant", "load_rules", "read_rules"]
