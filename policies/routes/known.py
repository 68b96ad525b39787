"""What earlier runs and policies called routes, so that learning does not rename them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class KnownRoutes:
    templates: frozenset[str] = frozenset()
    """As `learned_templates` gives them."""
    literal: frozenset[str] = frozenset()
    """Routes that no learned template may take in."""
    without_operation: frozenset[str] = frozenset()
    """Routes that are not split by the name of a GraphQL or JSON-RPC operation."""

    def __or__(self, other: "KnownRoutes") -> "KnownRoutes":
        return KnownRoutes(*(own | getattr(other, name) for name, own in vars(self).items()))


def routes_in(texts: Iterable[str]) -> frozenset[str]:
    """The words that start with a slash, without the name of an operation."""
    return frozenset(each for text in texts for each in re.findall(r"(?<![^\s'])/[^\s'#]*", text))
