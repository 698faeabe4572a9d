"""Tells from a model's source whether a string that it is making will only be shown."""

import ast
import dis
import functools
import itertools
import linecache
import re
from collections.abc import Iterator
from types import CodeType, FrameType

# Of functions that are called for their effect alone. A check's first argument is its condition.
_SHOWS = re.compile(r"(?<![a-z])(p?print|warn(ing)?|log|debug|info|error|exception|critical|record_function)(?![a-z])")
_CHECKS = re.compile(r"assert|check|require|validate|verify")

Place = tuple[int, int]  # A line and a column.


def makes_message(frame: FrameType) -> bool:
    """Whether what the frame is computing goes into an error, a warning or a log, and nowhere else."""
    code = frame.f_code
    return _makes_message(code, frame.f_lasti, "".join(linecache.getlines(code.co_filename, frame.f_globals)))


@functools.lru_cache(maxsize=1024)
def _makes_message(code: CodeType, offset: int, source: str) -> bool:
    line, _, column, _ = next(itertools.islice(code.co_positions(), offset // 2, None))
    if line is None or column is None:
        return False
    if source:
        return _is_shown(_parsed(source), (line, column), frozenset())
    raises = [item.positions for item in dis.get_instructions(code) if item.opname == "RAISE_VARARGS"]
    return any(_holds(span, (line, column)) for span in raises)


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


def _is_shown(tree: ast.AST, place: Place, followed: frozenset[str]) -> bool:
    around = list(_statements_around(tree, place))
    match around[-1] if around else None:
        case ast.Raise():
            return True
        case ast.Assert(test=test):
            return not _holds(test, place)
        case ast.Expr(value=ast.Call() as call) | ast.With(items=[ast.withitem(context_expr=ast.Call() as call)]):
            name = ast.unparse(call.func).rpartition(".")[2].lower()
            is_condition = any(_holds(condition, place) for condition in call.args[:1])
            return bool(_SHOWS.search(name) or (_CHECKS.search(name) and not is_condition))
        case (
            ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
            | ast.AugAssign(target=ast.Name(id=name))
        ):
            functions = [item for item in around if isinstance(item, ast.FunctionDef)]
            uses = _uses_of(name, functions[-1]) if functions else []
            return name in followed or (bool(uses) and all(_is_shown(tree, use, followed | {name}) for use in uses))
    return False


def _uses_of(name: str, function: ast.FunctionDef) -> list[Place]:
    """Where it is read. That is unknown, and so empty, unless the variable is the function's own."""
    nodes = list(ast.walk(function))
    if any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in nodes):
        return []
    reads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    return [(node.lineno, node.col_offset) for node in reads if node.id == name]
