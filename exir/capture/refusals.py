"""Says in a line or two why torch could not trace something, and what to write instead."""

import re
import textwrap

from rushlight.errors import ExportError

_MOST_CHARACTERS = 300

USE_TORCH = "do that step with torch's functions, or outside the model"
# What to say if the pattern is found in "Type: text" of torch's error. \1 is its first group.
_KNOWN = {
    r"Could not extract specialized integer|Could not guard on data-dependent expression z?uf?\d+ ": (
        "a value that depends on the data is needed as a plain Python number, as for `range`, an index into a list or "
        "a function of `math`. Keep it a tensor: use a mask, `torch.where`, indexing or `torch.while_loop`"
    ),
    r"GuardOnDataDependentSymNode": (
        "what happens here turns on a value or a size that depends on the data. State what is always true with "
        "`torch._check`, or use `torch.where` or `torch.cond`"
    ),
    r"Cannot access data pointer|data is not allocated yet|Can't pickle local object 'Weak|DLPack": (
        f"the memory of a tensor is handed to code that tracing can't follow: {USE_TORCH}"
    ),
    r"Torch not compiled with \w+ enabled|Found no NVIDIA driver|two devices, (?:cpu and cuda|cuda)": (
        "a tensor goes to another device, but a file runs on the CPU: write `.to(x.device)`, with an input as `x`"
    ),
    r"does not require grad and does not have a grad_fn|Tensors does not require grad": (
        "a gradient is taken of what autograd did not record, since a model is exported under `no_grad`. Put the "
        "steps in `with torch.enable_grad():`, or export `torch.enable_grad()(model.forward)`"
    ),
    r"(?:no fake impl registered for|Cannot run meta for|UnsupportedOperatorException:) (?:<\w+\()?([\w.:]+)": (
        r"torch can't tell the sizes of the results of \1. If it is yours, register them with "
        r"`torch.library.register_fake`; otherwise write it with other operators"
    ),
    r"(?:DynamicOutputShapeException|DataDependentOutputException): ([\w.]+)": (
        r"\1 gives a result that torch can't trace, since it depends on the data: write it with other operators"
    ),
    r"classes\.quantized\.\w+": (
        "the model has PyTorch's quantized layers, whose weights are hidden: export the float model, with `quantize=`"
    ),
    r"call_function (\w+)\(.*\): got \w+\(.(.*).\)": r"torch.\1 rejects its arguments: \2",
    r"Found <class '([\w.]+)'> in output": (
        r"the model returns a \1, which a file can't. Return tensors in tuples, lists or dicts, or register a "
        r"dataclass with `torch.export.register_dataclass`"
    ),
}


class UntraceableError(ExportError):
    """Raised within the model's code, whose line is added on the way up."""


def reason_of(error: BaseException) -> str:
    if isinstance(error, UntraceableError):
        return str(error)
    text = f"{type(error).__name__}: {error}"
    for pattern, reason in _KNOWN.items():
        if found := re.search(pattern, text):
            return textwrap.shorten(found.expand(reason), _MOST_CHARACTERS)
    return summary_of(error)


def summary_of(error: BaseException) -> str:
    """The first paragraph of an error that is not ours, on one line."""
    text = str(error).strip()
    # TorchScript puts the model's own message after a traceback.
    text = text.splitlines()[-1] if "Traceback of TorchScript" in text else text
    paragraph = re.split(r"(?<!:)\n\n|\nFor more ", text)[0].replace("FakeTensor", "Tensor")
    return textwrap.shorten(f"{type(error).__name__}: {paragraph}".removesuffix(": "), _MOST_CHARACTERS)
