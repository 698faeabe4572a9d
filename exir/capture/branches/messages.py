"""Tells from a model's source whether a string that it is making will only be shown."""

import ast
import dis
import enum
import functools
import itertools
import linecache
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

# Of functions that are called for their effect alone. A check's first argument is its condition.
_SHOWS = re.compile(r"(?<![a-z])(p?print|warn(ing)?|log|debug|info|error|exception|critical|record_function)(?![a-z])")
_CHECKS = re.compile(r"assert|check|require|validate|verify")

Place = tuple[int, int]  # A line and a column.


class _Use(enum.IntEnum):
    """What becomes of a value. Of several uses, the least counts."""

    OTHER = enum.auto()
    RETURNED = enum.auto()
    SHOWN = enum.auto()
    RAISED = enum.auto()  # The model has failed already.


def makes_message(frames: Iterable[FrameType]) -> bool:
    """Whether what the first frame is computing goes only into an error, a warning or a log. Its callers follow it."""
    uses = [
        _use_at(frame.f_code, frame.f_lasti, "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
        for frame in frames
    ]
    return _Use.RAISED in uses or next((use for use in uses if use is not _Use.RETURNED), None) is _Use.SHOWN


@functools.lru_cache(maxsize=1024)
def _use_at(code: CodeType, offset: int, source: str) -> _Use:
    line, _, column, _ = next(itertools.islice(code.co_positions(), offset // 2, None))
    if line is None or column is None:
        return _Use.OTHER
    if source:
        return _use_in(_parsed(source), (line, column), frozenset())
    raises = [item.positions for item in dis.get_instructions(code) if item.opname == "RAISE_VARARGS"]
    return _Use.RAISED if any(_holds(span, (line, column)) for span in raises) else _Use.OTHER


@functools.lru_cache(maxsize=16)
def _parsed(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except SyntaxError:  # The file has changed since it was imported.
        return ast.Module([], [])


def _holds(span: object, place: Place) -> bool:
    line, column, end_line, end_column = (
        getattr(span, name, None) or 0 for name in ("lineno", "col_offset", "end_lineno", "end_col_offset")
    )
    return (line, column) <= place < (end_line, end_column)


def _statements_around(node: ast.AST, place: Place) -> Iterator[ast.stmt]:
    """From the outermost."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.excepthandler | ast.match_case):
            yield from _statements_around(child, place)
        elif isinstance(child, ast.stmt) and _holds(child, place):
            yield child
            yield from _statements_around(child, place)


def _use_in(tree: ast.AST, place: Place, followed: frozenset[str]) -> _Use:
    around = list(_statements_around(tree, place))
    match around[-1] if around else None:
        case ast.Raise():
            return _Use.RAISED
        case ast.Assert(test=test) if not _holds(test, place):
            return _Use.RAISED
        case ast.Return():
            return _Use.RETURNED
        case ast.Expr(value=ast.Call() as call) | ast.With(items=[ast.withitem(context_expr=ast.Call() as call)]):
            name = ast.unparse(call.func).rpartition(".")[2].lower()
            is_condition = any(_holds(condition, place) for condition in call.args[:1])
            if _SHOWS.search(name) or (_CHECKS.search(name) and not is_condition):
                return _Use.SHOWN
        case (
            ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
            | ast.AugAssign(target=ast.Name(id=name))
        ):
            functions = [item for item in around if isinstance(item, ast.FunctionDef)]
            if name in followed:
                return _Use.SHOWN
            if functions and (reads := _reads_of(name, functions[-1])):
                return min(_Use.SHOWN, *(_use_in(tree, read, followed | {name}) for read in reads))
    return _Use.OTHER


def _reads_of(name: str, function: ast.FunctionDef) -> list[Place]:
    """None are known of a variable that outlives the call."""
    nodes = list(ast.walk(function))
    if any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in nodes):
        return []
    reads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    return [(node.lineno, node.col_offset) for node in reads if node.id == name]
