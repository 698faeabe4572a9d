"""What quantizing a model saved, and what it cost."""

from collections import defaultdict
from dataclasses import dataclass

FLOAT = "float"
_MODULES_SHOWN = 5


@dataclass(frozen=True)
class Report:
    """`Program.quantization`. Errors are against the float model, on the example and some calibration samples."""

    mode: str
    float_bytes: int  # Of the weights that were quantized, before
    quantized_bytes: int  # and after.
    # The largest difference in any output, as a share of its largest magnitude, outliers aside.
    # For "auto" it is what `max_error` bounds: the largest distance of any output, as a share of its norm.
    error: float
    losses: dict[str, float]  # By module, worst first: the norm of the error that it adds, over the norm of its result.
    left_in_float: list[str]  # Modules with a weight that `keep_float` covers, or that can't be quantized well.
    formats: dict[str, str]  # What each module with a weight got, such as "int8" or "float".
    reasons: dict[str, str]  # Why, if that is not just what was asked for.
    equalized: list[str]  # Modules whose weights took in the scales of outlier channels.
    max_error: float | None  # For "auto",
    checked_on: str | None  # and so is this: the inputs that `error` was measured on.

    def __str__(self) -> str:
        lines = [f"{self.mode}: {self.float_bytes:,} bytes of weights became {self.quantized_bytes:,}"]
        lines += self._of_one_mode() if self.max_error is None else self._of_auto()
        if self.equalized:
            lines.append(f"outlier channels equalized in: {_some(self.equalized)}")
        return "\n  ".join(lines)

    def _of_one_mode(self) -> list[str]:
        lines = [f"error against the float model: {self.error:.2g} of the largest output"]
        if self.losses:
            lines.append(f"modules that lose most: {ranking(self.losses)}")
        if spared := [f"{name} ({self.formats[name]})" for name in self.reasons if name not in self.left_in_float]:
            lines.append(f"given more bits: {_some(spared)}")
        if self.left_in_float:
            lines.append(f"left in float: {_some(self.left_in_float)}")
        return lines

    def _of_auto(self) -> list[str]:
        lines = [f"error: {self.error:.2g} of an output's norm, of {self.max_error:g} allowed, on {self.checked_on}"]
        modules = defaultdict(list)
        for module, name in self.formats.items():
            modules[name].append(module)
        for name, own in modules.items():
            lines.append(f"{name}:")
            lines += [f"  {module}: {self.reasons[module]}" for module in own[:_MODULES_SHOWN]]
            if len(own) > _MODULES_SHOWN:
                lines.append(f"  and {len(own) - _MODULES_SHOWN} more, in Program.quantization.formats and .reasons")
        return lines


def ranking(losses: dict[str, float]) -> str:
    return _some([f"{name} ({loss:.2g})" for name, loss in losses.items()])


def _some(names: list[str]) -> str:
    rest = len(names) - _MODULES_SHOWN
    return ", ".join(names[:_MODULES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
