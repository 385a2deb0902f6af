"""The rewrite stage: finds each rule's subgraphs, checks their replacements, and puts them in."""

from .adoption import keeps_function
from .records import Declined, Replaced, Rewrite
from .stage import rewrite_graph

__all__ = ["Declined", "Replaced", "Rewrite", "keeps_function", "rewrite_graph"]
