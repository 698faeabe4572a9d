"""Gives every layer one mode, but for those that it would ruin. They get more bits."""

from collections import defaultdict
from collections.abc import Collection

from rushlight.errors import ExportError
from rushlight.exir.quantize.formats import STATIC
from rushlight.exir.quantize.job import Jobs, Key
from rushlight.exir.quantize.report import ranking
from rushlight.exir.quantize.summary import Outcome, losses_by_module

# In 4 bits, the layers of BERT, GPT-2 and SmolLM2 lose up to a fifth.
_RUINOUS_LAYER_LOSS = 1 / 3
# A layer that is spared goes up until it loses no more than a poor one does in 8 bits.
_SPARED_LAYER_LOSS = 0.05
# While an output is ruined, the worst one in so many layers is spared. With more, little would be saved.
_SPARED_ONE_IN = (8, 4, 2)
_FINER = {"int4": "int8", STATIC: "int8", "int8": "int16"}


def quantize_uniformly(jobs: Jobs, mode: str) -> Outcome:
    """Leaves the jobs packed. A layer's loss does not depend on the others."""
    attempt = _Attempt(jobs, mode)
    losses = attempt.losses()
    ranked = sorted(losses, key=lambda key: -losses[key])
    ruined = [key for key in ranked if losses[key] >= _RUINOUS_LAYER_LOSS]
    reasons = {key: f"in {mode} it would lose {losses[key]:.2g} of its result" for key in ruined}
    attempt.spare(ruined)
    refusal = attempt.refusal()
    for part in _SPARED_ONE_IN:
        if attempt.refusal():
            worst = [key for key in ranked[: len(ranked) // part] if key not in reasons]
            reasons |= dict.fromkeys(worst, f"{mode} would ruin an output, and it is among the layers that lose most")
            attempt.spare(worst)
    if attempt.refusal():
        attempt.change(dict.fromkeys(reasons))
    if attempt.refusal():
        raise ExportError(refusal)
    measurements = attempt.measurements.values()
    return Outcome(max(item.error for item in measurements), losses_by_module(measurements), reasons)


class _Attempt:
    def __init__(self, jobs: Jobs, mode: str) -> None:
        self._jobs, self._mode, self._plan = jobs, mode, jobs.uniform(mode)
        self.change({})

    def change(self, modes: dict[Key, str | None]) -> None:
        self._plan = {key: mode for key, mode in {**self._plan, **modes}.items() if mode}
        self._jobs.pack(self._plan)
        self.measurements = {name: job.measure() for name, job in self._jobs.items()}

    def losses(self) -> dict[Key, float]:
        losses: dict[Key, float] = defaultdict(float)
        for name, job in self._jobs.items():
            for node, loss in self.measurements[name].losses.items():
                losses[job.keys[node]] = max(loss, losses[job.keys[node]])
        return losses

    def spare(self, keys: Collection[Key]) -> None:
        finer = {mode: other for mode, other in _FINER.items() if other in self._jobs.quantizer.modes}
        while keys:
            self.change({key: finer.get(self._plan[key]) for key in keys})
            losses = self.losses()
            keys = [key for key in keys if losses[key] > _SPARED_LAYER_LOSS]

    def refusal(self) -> str:
        """Empty if no output is ruined."""
        for method, measurement in self.measurements.items():
            for what, loss in measurement.ruined.items():
                examples = "calibration and example inputs" if self._jobs[method].calibration else "example inputs"
                return (
                    f'quantize="{self._mode}" ruins {what} of {method}: the error is up to {loss:.2g} times as large '
                    "as the float result. The modules that lose most are "
                    f"{ranking(losses_by_module(self.measurements.values()))}. Choose a mode with more bits, or name "
                    f"the sensitive modules in keep_float. If the {examples} are not real ones, give some that are"
                )
        return ""
