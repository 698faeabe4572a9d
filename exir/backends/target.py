"""What the passes need to know of a backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import fx
from torch._ops import OpOverload

from rushlight.exir.ir.types import DimOrder
from rushlight.exir.quantize.quantizer import Quantizer

# Each kernel's name, such as "aten::add.out", and the names of the dtypes that it takes.
Operators = Mapping[str, frozenset[str]]
# What is done to a functional graph, by name and in order.
Stages = Mapping[str, Callable[[fx.Graph], None]]


@dataclass(frozen=True)
class KernelLayout:
    """How a kernel has its tensors in memory."""

    order: DimOrder | None = None  # Of its result, and of its `input` and `residual`. The rest are contiguous.
    dense: bool = True  # Otherwise its arguments may have any strides.
    # Those of "input" and "result" that may be a slice of the innermost axis of a dense tensor. A `residual` then has
    # the strides of the result.
    gaps: tuple[str, ...] = ()
    strided_result: bool = False  # Its result may have any strides.
    follows_input: bool = False  # It is quickest if its result lies as its input does.
    # The arguments whose bytes its result may take, if the two have the same dtype, sizes and strides.
    overwrites: tuple[str, ...] = ()
    by_rows: tuple[str, ...] = ()  # The arguments that it reads slowly unless their last axis is the innermost.

    def order_of(self, argument: str) -> DimOrder | None:
        return self.order if argument in ("input", "residual") else None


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
    stages: Stages = field(default_factory=dict)
    after_layouts: Stages = field(default_factory=dict)  # Each leaves the strides of all values as they are.
    layouts: Mapping[object, KernelLayout] = field(default_factory=dict)  # Of its own operators.
    custom: frozenset[object] = frozenset()  # The operators whose kernels an app supplies.
    quantizer: Quantizer | None = None
    # Why a call can't be in the file, although its kernel is listed.
    objection: Callable[[fx.Node], str | None] = lambda node: None
