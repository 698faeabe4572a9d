"""`quantize="auto"`: looks for the fastest, and then the smallest, mix of modes whose error is within a budget."""

import dataclasses
import math

from rushlight.exir.ir.nodes import tensor_type
from rushlight.exir.quantize.equalizing import Multiply, equalize
from rushlight.exir.quantize.formats import FORMAT_OF_MODE, STATIC
from rushlight.exir.quantize.holdout import Examiner, Verdict, hold_out
from rushlight.exir.quantize.job import Job, Jobs, Plan
from rushlight.exir.quantize.menu import Menu
from rushlight.exir.quantize.summary import Outcome
from rushlight.exir.quantize.survey import Survey

# Static arithmetic clips, which only real inputs can show.
_FEWEST_TO_SHOW_CLIPPING = 2
# The sum over the layers may be this many times the whole model's error: they are measured on a few inputs.
_MOST_PESSIMISM = 2.0
# Once some plan is within the budget, the search ends after so many checks,
_MOST_CHECKS = 5
# or when the next one promises to save less than this share.
_LEAST_SAVING = 0.01
# After a failure, a few layers in 8 bits must save this share of the time or the bytes to be worth more checks.
_WORTH_OF_MIXING = 0.04
# A check's verdict does not move smoothly with the plan, so each aims a little short.
_AIM = 0.97
_NEGLIGIBLE = 0.5  # As a share of the budget.


def quantize_within(jobs: Jobs, max_error: float) -> Outcome:
    """Leaves the jobs packed."""
    held = {job: hold_out(job) for job in jobs.values()}
    multiplies = equalize(jobs, "int8")
    for job in jobs.values():
        job.groups.clear()  # Longer ones save less than would more layers in 8 bits, for the same error.
    calibrated = [
        job for job, inputs in held.items() if len(inputs.real) >= _FEWEST_TO_SHOW_CLIPPING and _convolves(job)
    ]
    survey = Survey(jobs, calibrated, max_error * _MOST_PESSIMISM)
    examiner, margin = Examiner(held), max(own.margin for own in held.values())
    plan, verdict = _Search(jobs, survey.menu, examiner, max_error).run(margin)
    if _undo_idle(multiplies, survey.menu, plan, max_error):
        jobs.pack(plan)
        verdict = examiner.check(hopeless=max_error)
        if verdict.bound > max_error:
            plan, verdict = _Search(jobs, survey.menu, examiner, max_error).run(margin)
    jobs.pack(plan)
    unreached = dict.fromkeys(jobs.sharers, "no input reaches it, so its error is not known")
    reasons = unreached | survey.menu.reasons(plan)
    return Outcome(verdict.worst, survey.losses(plan), reasons, str(examiner))


def _convolves(job: Job) -> bool:
    """Only convolutions gain from fixed ranges."""
    return any(tensor_type(job.weight(node)).rank > 2 for node in job.keys)


def _undo_idle(multiplies: list[Multiply], menu: Menu, plan: Plan, max_error: float) -> bool:
    """Whether there were any. Layers that have 16 bits or more are faster without, and mostly lose little."""
    narrow = [mode for mode, row in FORMAT_OF_MODE.items() if row.activation_bits == 8]
    found = False
    for multiply in multiplies:
        options = [menu.options[key] for key in multiply.keys if key in menu.options]
        growth = max(multiply.divisors.share, 1e-6) ** -2
        added = growth * sum(menu.options[key][plan[key]].variance for key in multiply.keys if key in plan)
        if added < (_NEGLIGIBLE * max_error) ** 2 and not any(plan.get(key) in narrow for key in multiply.keys):
            multiply.undo()
            found = True
            for own in options:
                own |= {mode: dataclasses.replace(item, variance=item.variance * growth) for mode, item in own.items()}
                # There are no ranges of the input as it is now.
                own.pop(STATIC, None)
    return found


class _Search:
    """The menu says which layers to round first, and the checks say how far to go."""

    def __init__(self, jobs: Jobs, menu: Menu, examiner: Examiner, max_error: float) -> None:
        self._jobs, self._menu, self._examiner, self._max_error = jobs, menu, examiner, max_error
        self._best: tuple[Plan, Verdict] = {}, Verdict(0, 0)
        self._tried: list[Plan] = [{}]

    def run(self, margin: float) -> tuple[Plan, Verdict]:
        menu, budget = self._menu, self._max_error
        # In the menu's terms, the greatest error that passed, the least that failed, and the next to try.
        passed, failed, allowance = 0.0, math.inf, budget / margin
        while len(self._tried) <= _MOST_CHECKS or not passed:
            plan = self._plan_for(allowance)
            if plan in self._tried or not self._promises(plan):
                break
            error, bound = menu.error(plan), self._check(plan).bound
            if not bound:
                # These inputs hide all rounding, so they can vouch for no more than the menu allows.
                return self._best
            passed, failed = (error, failed) if bound <= budget else (passed, error)
            allowance = error * _AIM * budget / bound
            if failed < math.inf and not passed < allowance < failed:
                allowance = math.sqrt(passed * failed) if passed else failed / 4
            elif len(self._tried) > _MOST_CHECKS:
                allowance /= 2
        # The layers' errors may partly cancel, which the menu can't know.
        for plan in sorted(map(menu.uniform, FORMAT_OF_MODE), key=menu.cost):
            is_near = menu.error(plan) <= _MOST_PESSIMISM * max(passed, budget / margin)
            if is_near and plan not in self._tried and menu.cost(plan) < menu.cost(self._best[0]):
                self._check(plan)
        return self._best

    def _plan_for(self, allowance: float) -> Plan:
        mixed, plain = self._menu.best(allowance), self._menu.best(allowance, among=("int16",))
        pairs = zip(self._menu.totals(mixed), self._menu.totals(plain), strict=True)
        gains_little = all(ours > (1 - _WORTH_OF_MIXING) * theirs for ours, theirs in pairs)
        return plain if gains_little and len(self._tried) > 1 and self._best[0] in ({}, plain) else mixed

    def _promises(self, plan: Plan) -> bool:
        return self._menu.cost(plan) < self._menu.cost(self._best[0]) * (1 - _LEAST_SAVING * bool(self._best[0]))

    def _check(self, plan: Plan) -> Verdict:
        self._tried.append(plan)
        self._jobs.pack(plan)
        verdict = self._examiner.check(hopeless=2 * self._max_error)
        if verdict.bound <= self._max_error:
            self._best = plan, verdict
        return verdict
