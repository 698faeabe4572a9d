"""The pattern matcher. A pattern is one of these:

    call(op, a, b)   a call of `op`, or of any of a tuple of them, whose first arguments match `a` and `b`
    "x"              any value, which gets that name. Where the name comes again, the value must be the same
    named("x", ...)  the same, for a value that must also match a pattern or pass a test
    only_if(a, test) a value that matches `a` and passes the test, and gets no name
    a | b            either of them
    [a, b]           a list whose items match those
    ...              any value
    anything else    an equal literal

torch.fx's matcher takes its patterns from traces, and so has no choices and no operands that commute. Inductor's has
them, but is private, and brings its compiler along.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from torch import fx

Bindings = dict[str, Any]


@dataclass(frozen=True)
class Pattern:
    matches: Callable[[Any, Bindings], Iterator[Bindings]]  # Each way in which a value fits, given what is named.
    targets: tuple[object, ...] = ()  # The operators that can be at its root; any, if there are none.

    def __or__(self, other: "Pattern") -> "Pattern":
        targets = self.targets + other.targets if self.targets and other.targets else ()
        return Pattern(either(self, other).matches, targets)


def call(targets: object, *args: Any, commutes: bool = False) -> Pattern:
    """If it `commutes`, the first two arguments may come in either order."""
    ops = targets if isinstance(targets, tuple) else (targets,)

    def matches(node: Any, bound: Bindings) -> Iterator[Bindings]:
        if isinstance(node, fx.Node) and node.op == "call_function" and (not ops or node.target in ops):
            yield from _matches_each(args, node.args, bound)
            if commutes:
                yield from _matches_each(args, (node.args[1], node.args[0], *node.args[2:]), bound)

    return Pattern(matches, ops)


ANY_CALL = call(())


def result(pattern: Pattern, index: int) -> Pattern:
    """One of the results of a call that has several."""
    return call(operator.getitem, pattern, index)


def named(name: str, pattern: Any = ..., where: Callable[[Any], object] = lambda value: True) -> Pattern:
    def matches(value: Any, bound: Bindings) -> Iterator[Bindings]:
        return _matches_each((name, pattern), (value, value), bound)

    return only_if(Pattern(matches, getattr(pattern, "targets", ())), where)


def only_if(pattern: Pattern, test: Callable[[Any], object]) -> Pattern:
    return Pattern(lambda value, bound: pattern.matches(value, bound) if test(value) else iter(()), pattern.targets)


def either(*patterns: Any) -> Pattern:
    return Pattern(lambda value, bound: (found for pattern in patterns for found in _matches(pattern, value, bound)))


def match(pattern: Pattern, value: object, **known: Any) -> SimpleNamespace | None:
    """The named values of the first match. Those that are `known` must come up as given."""
    return next((SimpleNamespace(**bound) for bound in pattern.matches(value, known)), None)


def _matches(pattern: Any, value: Any, bound: Bindings) -> Iterator[Bindings]:
    if isinstance(pattern, Pattern):
        yield from pattern.matches(value, bound)
    elif isinstance(pattern, str):
        if bound.get(pattern, value) == value:
            yield bound | {pattern: value}
    elif isinstance(pattern, list):
        if isinstance(value, list | tuple) and len(value) == len(pattern):
            yield from _matches_each(pattern, value, bound)
    elif pattern is ... or pattern == value:
        yield bound


def _matches_each(patterns: Sequence[Any], values: Sequence[Any], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
    elif values:
        for found in _matches(patterns[0], values[0], bound):
            yield from _matches_each(patterns[1:], values[1:], found)
