"""The driver of all rewrites."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import fx

from rushlight.exir.ir.nodes import Facts, calls
from rushlight.exir.ir.patterns import Pattern

Rule = TypeVar("Rule", bound=Callable[..., None])


class Declined(Exception):
    """Says why a rule, or a delegate, leaves a call alone."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass
class Rules:
    """One sweep over a graph's calls, each of which is offered to the rules in turn until one has replaced it.

    A rule gets the node, and by keyword what its pattern names and what the sweep was given. It may decline, before it
    has changed anything, and `explain` then gives the reason. The calls that it adds are left to later sweeps.
    """

    backwards: bool = False
    _rules: list[tuple[Pattern, Callable[..., None]]] = field(default_factory=list)

    def on(self, pattern: Pattern) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self._rules.append((pattern, rule))
            return rule

        return register

    def __call__(self, graph: fx.Graph, objection: str = "", **context: Any) -> None:
        """With an `objection`, each rule declines what it matches, for that reason."""
        for node in list(calls(graph))[:: -1 if self.backwards else 1]:
            for pattern, rule in self._rules:
                if node._erased or (pattern.targets and node.target not in pattern.targets):
                    continue
                if (bound := next(pattern.matches(node, context), None)) is not None:
                    try:
                        require(not objection, objection)
                        rule(node, **bound)
                    except Declined as reason:
                        Facts(node).objection = str(reason)
