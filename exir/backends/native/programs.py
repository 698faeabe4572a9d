"""Programs: chains of element-wise functions, as a file spells them and as PyTorch would compute them.

    c=silu(a) d=#3f000000 e=mul(c,d) f=mul(e,b)

The operands take the first letters, and each step the next one. The last step gives the result. Every value is
float32: a number is written as its bits, and a comparison gives 1 or 0. runtime/kernels/fused/program.cpp reads them.
"""

import functools
import string
import struct
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.ir.rules import require

LETTERS = string.ascii_lowercase
MOST_OPERANDS = 5

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "pow", "lt", "le", "eq", "abs")},
    **{name: getattr(torch, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "erf")},
    **{name: getattr(F, name) for name in ("relu", "silu", "sigmoid", "tanh", "gelu", "hardswish", "hardsigmoid")},
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "min": torch.minimum,
    "max": torch.maximum,
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
}

# These give eager's very bits, if their arguments have them.
_EXACT = {"add", "sub", "mul", "div", "sqrt", "abs", "min", "max", "relu", "lt", "le", "eq", "where"}
# The arguments in which a function jumps,
_JUMPS = dict.fromkeys(("lt", "le", "eq"), (0, 1))
# and those in which it has a pole, or a domain that ends.
_POLES = {"div": (1,), **dict.fromkeys(("log", "log1p", "sqrt", "rsqrt", "pow"), (0,))}
# However rough their argument, these keep clear of such places.
_POSITIVE = {"exp", "sigmoid"}


def is_program(text: str) -> bool:
    return text[1:2] == "="


def evaluate(program: str, operands: Sequence[Tensor]) -> Tensor:
    values = {letter: x.float() for letter, x in zip(LETTERS, operands, strict=False)}
    for step in program.split():
        letter, text = step.split("=")
        if text.startswith("#"):
            values[letter] = values["a"].new_full((), *struct.unpack(">f", bytes.fromhex(text[1:])))
        else:
            name, arguments = text.removesuffix(")").split("(")
            values[letter] = _FUNCTIONS[name](*(values[item] for item in arguments.split(","))).float()
    return values[letter]


class Writer:
    """Call it with a function's name and its arguments, each a letter or a number, and it gives the result's letter.

    Verification sees only a program's operands and its result. So a step is declined if it could turn the rounding of
    an earlier one into a large difference, which would look like a fault. `rough` operands count as such earlier steps.
    """

    def __init__(self, operands: int, rough: str = "") -> None:
        require(operands <= MOST_OPERANDS, f"a chain may read {MOST_OPERANDS} tensors")
        self._operands = operands
        self._steps: dict[str, str] = {}
        self._rough, self._positive = set(rough), set[str]()

    def __call__(self, name: str, *arguments: str | float, is_seamless: bool = False) -> str:
        """A comparison `is_seamless` if it chooses between two values that are equal where it jumps."""
        letters = [item if isinstance(item, str) else self.number(item) for item in arguments]
        jumps = {letters[index] for index in _JUMPS.get(name, ()) if not is_seamless}
        poles = {letters[index] for index in _POLES.get(name, ())} - self._positive
        require(not (jumps | poles) & self._rough, "the next call may magnify its rounding, so it is verified apart")
        letter = self._step(f"{name}({','.join(letters)})")
        if name not in _EXACT or self._rough.intersection(letters):
            self._rough.add(letter)
        if name in _POSITIVE or (name in ("add", "mul", "div") and self._positive.issuperset(letters)):
            self._positive.add(letter)
        return letter

    def number(self, value: float) -> str:
        rounded = torch.tensor(value, dtype=torch.float64).float().item()
        letter = self._step("#" + struct.pack(">f", rounded).hex())
        if rounded > 0:
            self._positive.add(letter)
        return letter

    def program(self, result: str) -> str:
        require(list(self._steps.values())[-1:] == [result], "it only casts")
        return " ".join(f"{letter}={text}" for text, letter in self._steps.items())

    def _step(self, text: str) -> str:
        if text not in self._steps:
            count = self._operands + len(self._steps)
            require(count < len(LETTERS), f"a chain may have {len(LETTERS)} values")
            self._steps[text] = LETTERS[count]
        return self._steps[text]
