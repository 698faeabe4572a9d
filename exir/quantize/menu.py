"""The formats that each weight may have, with their costs and errors, and the best choice for an allowance of error."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from rushlight.exir.quantize.formats import FORMAT_OF_MODE
from rushlight.exir.quantize.job import Key, Plan
from rushlight.exir.quantize.report import FLOAT

# The whole of the weights' bytes is worth this share of the time. So size decides only between equally fast formats.
_WORTH_OF_SIZE = 0.02


@dataclass(frozen=True)
class Option:
    name: str  # Of the format that the backend makes of the mode.
    time: float  # As a share of all the layers' in float,
    size: float  # and so is this.
    variance: float  # The square of the error that it gives the outputs.

    @property
    def cost(self) -> float:
        return self.time + _WORTH_OF_SIZE * self.size


@dataclass
class Menu:
    """By weight, and then by mode or FLOAT."""

    options: dict[Key, dict[str, Option]] = field(default_factory=dict)

    def uniform(self, mode: str) -> dict[Key, str]:
        """A weight that can't be static has 8 bits all the same."""
        return {key: mode if mode in own else "int8" for key, own in self.options.items()}

    def chosen(self, plan: Plan) -> list[Option]:
        return [own[plan.get(key, FLOAT)] for key, own in self.options.items()]

    def error(self, plan: Plan) -> float:
        return math.sqrt(sum(option.variance for option in self.chosen(plan)))

    def cost(self, plan: Plan) -> float:
        return sum(option.cost for option in self.chosen(plan))

    def totals(self, plan: Plan) -> tuple[float, float]:
        """The time and the size."""
        chosen = self.chosen(plan)
        return sum(option.time for option in chosen), sum(option.size for option in chosen)

    def best(self, error: float, among: Collection[str] = FORMAT_OF_MODE) -> dict[Key, str]:
        """From float, takes the steps that save most for what they add, as long as they fit."""
        steps = [
            ((new.variance - old.variance) / (old.cost - new.cost), key, before, after)
            for key, own in self.options.items()
            for (before, old), (after, new) in itertools.permutations(own.items(), 2)
            if after in among and new.cost < old.cost and max(new.variance, old.variance) < math.inf
        ]
        modes, left = dict.fromkeys(self.options, FLOAT), error**2
        # A step is open only after the one that leads to it, which may be a worse bargain.
        for _ in range(2):
            for _, key, before, after in sorted(steps, key=lambda step: step[0]):
                added = self.options[key][after].variance - self.options[key][before].variance
                if modes[key] == before and added <= left:
                    modes[key], left = after, left - added
        return {key: mode for key, mode in modes.items() if mode != FLOAT}

    def reasons(self, plan: Plan) -> dict[Key, str]:
        return {key: _reason(own[plan.get(key, FLOAT)], own) for key, own in self.options.items()}


def _reason(chosen: Option, options: Mapping[str, Option]) -> str:
    adds = f"adds {math.sqrt(chosen.variance):.2g}, and " if chosen.name != FLOAT else ""
    cheaper = [option for option in options.values() if option.cost < chosen.cost]
    if not cheaper:
        return f"{adds}no format is faster, or as fast and smaller"
    other = min(cheaper, key=lambda option: option.variance)
    if other.variance == math.inf:
        return f"{adds}{other.name} would add far too much"
    time, size = chosen.time - other.time, chosen.size - other.size
    saved = f"{100 * time:.2g}% of the time" if time > 0 else f"{100 * size:.2g}% of the bytes"
    return f"{adds}{other.name} would add {math.sqrt(other.variance):.2g} to save {saved}"
