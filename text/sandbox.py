"""Jinja's sandbox keeps a template from files and Python objects. This one also limits its time and memory."""

import re
import string
import time
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

_MOST_SECONDS = 5  # of processor time
# In characters: the source, one value, all values together, and the operands of one operation multiplied.
_LONGEST_SOURCE = 1 << 17
_LARGEST_VALUE = 1 << 23
_LARGEST_TOTAL = 1 << 28
_LARGEST_PRODUCT = 1 << 28
# Filters, methods and functions whose cost the product of their operands does not bound. No chat needs them.
_UNBOUNDED = {"encode", "generate_lorem_ipsum", "pprint", "round", "striptags", "sum", "urlize", "wordwrap"}
_BUDGET = "what is left"  # No template can spell this name.


def refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _has_wide_field(operation: str, layout: str) -> bool:
    if operation == "%":
        return re.search(r"[%)][-+ #\d.]*(\d{3}|\*)", layout) is not None
    return any(re.search(r"\d{3}|\{", spec) for _, _, spec, _ in string.Formatter().parse(layout) if spec)


class _Budget:
    def __init__(self) -> None:
        self._deadline = time.thread_time() + _MOST_SECONDS
        self._spent = 0

    def measure(self, value: Any, depth: int = 0) -> int:
        """About the length of the value as text, so a part counts as often as it occurs."""
        if time.thread_time() > self._deadline:
            refuse(f"it takes more than {_MOST_SECONDS} seconds")
        if isinstance(value, int) and value.bit_length() > 64:
            refuse("it makes a number of more than 64 bits")
        if isinstance(value, Namespace):
            value = object.__getattribute__(value, "__dict__")
        size = len(value) if isinstance(value, str | bytes | range) else 1
        if isinstance(value, Mapping | MappingView | list | tuple | set):
            parts: Any = value.items() if isinstance(value, Mapping) else value
            size += sum(8 + depth + self.measure(part, depth + 1) for part in parts)
        if size > _LARGEST_VALUE:
            refuse(f"it makes a value of more than {_LARGEST_VALUE:,} characters")
        return size

    def spend(self, value: Any) -> Any:
        self._spent += self.measure(value)
        if self._spent > _LARGEST_TOTAL:
            refuse(f"it makes more than {_LARGEST_TOTAL:,} characters in all")
        return value

    def admit(self, operation: str, subject: Any, others: Sequence[Any]) -> None:
        """Looks ahead, since one operation such as `replace` or `center` can make more than memory holds."""
        if operation in _UNBOUNDED:
            refuse(f"it uses {operation}, which a chat template may not")
        if operation in ("%", "format", "format_map") and _has_wide_field(operation, str(subject)):
            refuse("it formats a field whose width is computed, or has more than two digits")
        factor = sum(abs(other) if isinstance(other, int) else self.measure(other) for other in others)
        if factor and max(self.measure(subject), 1) * factor > _LARGEST_PRODUCT:
            refuse(f"the operands of its {operation} are too large")


def _budget(context: Context) -> _Budget:
    budget: _Budget = context.parent[_BUDGET]
    return budget


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) and not isinstance(value, LoopContext) else value


def _limited(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @jinja2.pass_context
    def limited(context: Context, subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        subject = _listed(subject)
        _budget(context).admit("%" if name == "format" else name, subject, [*args, *kwargs.values()])
        return _budget(context).spend(context.call(function, subject, *args, **kwargs))

    return limited


@jinja2.pass_context
def _spend(context: Context, value: Any) -> Any:
    return _budget(context).spend(value)


class _Metering(NodeTransformer):
    """Charges for the work that Jinja has no hook for."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        super().generic_visit(node)
        match node:
            case nodes.Output() | nodes.Concat():
                node.nodes = [self._charged(part) for part in node.nodes]
            case nodes.For():
                node.body.insert(0, nodes.ExprStmt(self._charged(nodes.Const(None)), lineno=node.lineno))
                node.test = node.test and self._charged(node.test)
            case nodes.Getitem(arg=nodes.Slice()) | nodes.Tuple(ctx="load"):
                return self._charged(node)
            case nodes.Getitem():
                node.arg = self._charged(node.arg)
            case nodes.List() | nodes.Dict() | nodes.Compare() | nodes.Test():
                return self._charged(node)
        return node

    @staticmethod
    def _charged(node: Any) -> nodes.Filter:
        return nodes.Filter(node, _BUDGET, [], [], None, None, lineno=node.lineno or 1)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "-", "*", "%", "**"})

    def limited_template(self, source: str) -> Callable[[Mapping[str, Any]], str]:
        """Returns a function that renders `source`. Call it once, after adding filters and globals."""
        if len(source) > _LONGEST_SOURCE:
            refuse(f"it has more than {_LONGEST_SOURCE:,} characters")
        self.filters = {name: _limited(name, function) for name, function in self.filters.items()} | {_BUDGET: _spend}
        template = self.from_string(_Metering().visit(self.parse(source)).set_environment(self))

        def render(variables: Mapping[str, Any]) -> str:
            budget = _Budget()
            return str(budget.spend(template.render(variables, **{_BUDGET: budget})))

        return render

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # Jinja wraps `format`.
        owner = getattr(method, "__self__", None)
        if isinstance(owner, str | int | bytes) or getattr(method, "__name__", "") in _UNBOUNDED:
            args, kwargs = tuple(map(_listed, args)), {k: v for k, v in kwargs.items() if not k.startswith("_")}
            _budget(context).admit(method.__name__, owner, [*args, *kwargs.values()])
        return _spend(context, super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and abs(right) > 64:
            refuse("it takes a power above 64")
        if operator in ("*", "%") and not all(isinstance(side, int | float) for side in (left, right)):
            subject, other = (right, left) if isinstance(left, int) else (left, right)
            _budget(context).admit(operator, subject, [other])
        return _spend(context, super().call_binop(context, operator, left, right))
