"""What the passes need to know of a backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import fx
from torch._ops import OpOverload

from rushlight.exir.quantize.quantizer import Quantizer

# Each kernel's name, such as "aten::add.out", and the names of the dtypes that it takes.
Operators = Mapping[str, frozenset[str]]


@dataclass(frozen=True)
class Target:
    name: str
    operators: Operators
    # Its kernels take any strides, so that a view costs no copy and a buffer can be changed in place.
    strided: bool = False
    alignment: int = 16
    # Its runtime lets the methods of one file see each other's writes to a buffer.
    shares_state: bool = True
    # Composite operators that stay whole if the function, called with their arguments, says so.
    preserved: Mapping[OpOverload, Callable[..., bool]] = field(default_factory=dict)
    # Its own decompositions: of operators that it has but gets wrong, or into its fused ones.
    rewrites: Mapping[OpOverload, Callable[..., object]] = field(default_factory=dict)
    # Works around faults of its kernels. Unlike `optimize`, it also runs on a training graph.
    correct: Callable[[fx.Graph], None] = lambda graph: None
    optimize: Callable[[fx.Graph], None] = lambda graph: None
    quantizer: Quantizer | None = None
    # Why a call can't be in the file, although its kernel is listed.
    objection: Callable[[fx.Node], str | None] = lambda node: None
