"""The paths through a model's Python code, as a tree of the programs that were traced along them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from torch.export import ExportedProgram

from rushlight.exir.ir.origin import Origin

# Each path is traced, lowered and verified on its own, and they multiply.
MOST_PATHS = 64
# The key under which a traced call's `custom` metadata names its `Read`.
READ = "rushlight_read"

# One time that a line of the model takes a number out of a tensor.
Read: TypeAlias = str
# The numbers that those reads are made to give, whatever their tensors hold.
Forced: TypeAlias = Mapping[Read, bool | int | float]

Program = TypeVar("Program")


@dataclass(frozen=True)
class Raise:
    """A way on which the model fails."""

    message: str


@dataclass(frozen=True)
class Fork(Generic[Program]):
    """Each program starts at the model's inputs. One that follows a fork may assume its answer."""

    question: Program  # Its one result says which way to go.
    if_true: "Tree[Program] | Raise"
    if_false: "Tree[Program] | Raise"
    origin: Origin


Tree: TypeAlias = Program | Fork[Program]


def programs(tree: Tree[Any] | Raise, questions: bool = True) -> Iterator[Any]:
    if isinstance(tree, Fork):
        if questions:
            yield tree.question
        yield from programs(tree.if_false, questions)
        yield from programs(tree.if_true, questions)
    elif not isinstance(tree, Raise):
        yield tree


def map_programs(function: Callable[[Any], Program], tree: Tree[Any]) -> Tree[Program]:
    if not isinstance(tree, Fork):
        return function(tree)
    question = function(tree.question)
    ways = [way if isinstance(way, Raise) else map_programs(function, way) for way in (tree.if_true, tree.if_false)]
    return Fork(question, ways[0], ways[1], tree.origin)


@dataclass(frozen=True, eq=False)
class Path:
    """One run of the model from start to end, and how to make another run follow it."""

    exported: ExportedProgram
    examples: list[Any]
    forced: Forced = field(default_factory=dict)  # A branch on a size that depends on data can't be forced.
    description: str = ""


@dataclass(frozen=True, eq=False)
class Trace:
    """All paths that the model takes on inputs with the sizes of `examples`, and maybe on others."""

    tree: Tree[ExportedProgram]
    paths: Mapping[ExportedProgram, Path]
    examples: list[Any]
    frozen: Collection[tuple[int, int]] = ()  # The axes that were traced as fixed, though they are to vary.
    carried: Collection[Any] = ()  # The keys of the tensors that it replaces.
    assumed: Collection[Any] = ()  # The keys of the weights whose values went into Python.
    checks: Collection[str] = ()  # The messages with which the model fails.
    # What the ways that fail assumed of the inputs' sizes. Each symbol is named by its axis.
    guards: Collection[tuple[Any, Mapping[Any, tuple[int, int]]]] = ()
    froze_at: Origin | None = None  # The first line that needed a dynamic size as a plain number.
