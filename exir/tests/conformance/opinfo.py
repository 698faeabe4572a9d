"""Drives PyTorch's own samples of an operator through export and a run, and says how that went."""

import copy
import enum
import functools
import random
import re
import warnings
from dataclasses import dataclass

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import rushlight
from rushlight.exir.tests.matching import as_tensor

MOST_SAMPLES = 8

_OUT_OF_SCOPE = re.compile(r"jiterator_|special\..*(polynomial|bessel|airy)")
# In float32 their own error is beyond the tolerance.
_JUDGED_IN_FLOAT64 = {"matrix_exp"}


class Verdict(enum.Enum):
    MATCHES = "match"
    REFUSED = "are refused at export"
    WRONG = "are silently wrong"
    FAILS_TO_RUN = "export and then fail to run"
    CRASHES = "crash"
    NOT_COUNTED = "are not counted, being random or more than torch.export can capture"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""


@functools.cache
def entries():
    """The float32 entries that are in scope, by name. Those of the jiterator need a GPU."""
    return {
        entry.full_name: entry
        for entry in op_db
        if torch.float32 in entry.supported_dtypes("cpu") and not _OUT_OF_SCOPE.match(entry.name)
    }


class Calls(torch.nn.Module):
    """Calls an operator once for each sample. All their tensors are inputs of the model."""

    def __init__(self, operator, samples):
        super().__init__()
        self.operator = operator
        self.leaves, self.structure = pytree.tree_flatten([((one.input, *one.args), one.kwargs) for one in samples])

    def inputs(self):
        """Fresh copies, with the strides and the storage that the samples have."""
        tensors = [leaf.detach() for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        return tuple(copy.deepcopy(x) if x.layout == torch.strided else x.clone() for x in tensors)

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        calls = pytree.tree_unflatten(leaves, self.structure)
        return pytree.tree_leaves([self.operator(*args, **kwargs) for args, kwargs in calls])


class _RandomnessWatch(TorchDispatchMode):
    seen = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        # Attention has the tag even without dropout, which it leaves to other operators.
        self.seen |= torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in operator.name()
        return operator(*args, **(kwargs or {}))


def samples_of(entry):
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", torch.float32))
    return random.Random(0).sample(samples, min(len(samples), MOST_SAMPLES))


@functools.cache
def judge(name):
    """An entry matches only if all its samples do. They share one export, which is most of the cost."""
    entry = entries()[name]
    with warnings.catch_warnings(action="ignore"):
        model = Calls(entry.op, samples_of(entry))
        with _RandomnessWatch() as randomness:
            expected = model(*model.inputs())
        if name in _JUDGED_IN_FLOAT64:
            expected = [result.float() for result in model(*map(torch.Tensor.double, model.inputs()))]
        if randomness.seen or entry.has_nondeterministic_output:
            return Outcome(Verdict.NOT_COUNTED, "random")
        try:
            program = rushlight.export(model, model.inputs())
        except Exception as error:
            if not _can_be_captured(model):
                return Outcome(Verdict.NOT_COUNTED, f"torch.export fails: {error}")
            return Outcome(
                Verdict.REFUSED if isinstance(error, rushlight.ExportError) else Verdict.CRASHES, repr(error)
            )
    try:
        actual = rushlight.load(program.buffer).run("forward", model.inputs())
    except rushlight.Error as error:
        return Outcome(Verdict.FAILS_TO_RUN, str(error))
    try:
        torch.testing.assert_close([*map(as_tensor, actual)], expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return Outcome(Verdict.WRONG, str(error))
    return Outcome(Verdict.MATCHES)


def _can_be_captured(model):
    try:
        torch.export.export(model, model.inputs())
    except Exception:
        return False
    return True
