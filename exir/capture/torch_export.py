"""The settings under which torch traces and decomposes, and its failures as ours."""

import contextlib
import functools
import logging
import os
import re
import sysconfig
import threading
import traceback
import typing
import warnings
from collections.abc import Iterator
from pathlib import PurePath
from unittest import mock

import numpy as np
import sympy
import torch
import torch.export._trace
from torch.fx.experimental import _config
from torch.fx.proxy import TracerBase

from rushlight.errors import Error, ExportError
from rushlight.exir.capture.holders import is_tensor
from rushlight.exir.capture.reach import Reach
from rushlight.exir.capture.refusals import UntraceableError, reason_of
from rushlight.exir.capture.simple_sizes import simplifying_sizes

_EXPORTER = PurePath(__file__).parents[1]
_LIBRARIES = [PurePath(str(module.__file__)).parent for module in (torch, np, sympy)]
_STANDARD_LIBRARY = PurePath(sysconfig.get_path("stdlib"))
_LOCK = threading.RLock()
_FRAME = re.compile(r'File "([^"]*)", line (\d+), in ')


@contextlib.contextmanager
def one_at_a_time() -> Iterator[None]:
    """Patches of torch and NumPy hold for the whole process, and must be undone in order."""
    with _LOCK:
        yield


@contextlib.contextmanager
def _nms_of_any_size() -> Iterator[None]:
    """torchvision tells tracing that at least two boxes are kept, which would become a check in the file."""

    def fake(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> torch.Tensor:
        return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)

    with torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        if hasattr(torch.ops.torchvision, "nms"):
            # `register_fake` insists on being called from the module that the operator names.
            fakes = torch._library.simple_registry.singleton.find("torchvision::nms").fake_impl
            library._registration_handles.append(fakes.register(fake, __name__, library, allow_override=True))
        yield


@contextlib.contextmanager
def torch_export_settings(action: str) -> Iterator[None]:
    # Without the patch torch assumes that no dynamic size is 0 or 1, and freezes an example's size of 1.
    with _config.patch(backed_size_oblivious=True), _quietly(), _nms_of_any_size(), simplifying_sizes():  # type: ignore[attr-defined]
        try:
            yield
        except Exception as error:
            if isinstance(error, Error) and not isinstance(error, UntraceableError):
                raise
            raise ExportError(f"{action} failed{model_line(error)}: {reason_of(error)}") from error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Before it raises, torch logs tracebacks and prints the graph so far. Those who set TORCH_LOGS want that."""
    loggers = [] if "TORCH_LOGS" in os.environ else logging.root.manager.loggerDict.items()
    torchs = [item for name, item in loggers if name.partition(".")[0] == "torch" and isinstance(item, logging.Logger)]
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.filterwarnings("ignore", category=FutureWarning)
        warnings.filterwarnings("ignore", module=r"torch\.(_\w+|export|fx)\b")
        # Such attributes are carried, or are caches. Verification finds those that are neither.
        warnings.filterwarnings("ignore", message="The tensor attributes? .* assigned during export")
        stack.enter_context(mock.patch.object(torch.export._trace, "print", lambda *_, **__: None, create=True))
        for handler in {handler for logger in torchs for handler in logger.handlers}:
            stack.enter_context(mock.patch.object(handler, "filters", [lambda _: False]))
        yield


@contextlib.contextmanager
def quick_decomposition() -> Iterator[None]:
    """Spares torch work that it repeats to no effect, which is most of the time of a small export."""
    # It lists all composite operators again for each namespace, though none is added meanwhile.
    list_once = functools.cache(getattr(torch._export.utils, "_materialize_cpp_cia_ops", lambda: None))
    with (
        mock.patch.object(torch._export.utils, "_materialize_cpp_cia_ops", list_once, create=True),
        # It overrides ten thousand kernels, and evaluates annotations for each. typing's Callable remembers them.
        mock.patch.object(torch._ops, "Callable", typing.Callable, create=True),
    ):
        yield


def grad_mode_for(model: torch.nn.Module, trains: bool) -> contextlib.AbstractContextManager[None]:
    """Tensors that were made under inference_mode can only be traced and changed under it."""
    held = () if trains else Reach(model).objects.values()
    is_inference = any(is_tensor(item) and item.is_inference() for item in (*model.parameters(), *held))
    return torch.inference_mode() if is_inference else contextlib.nullcontext()


@contextlib.contextmanager
def recording_innermost_lines() -> Iterator[None]:
    """Torch keeps only the frames of methods named `forward`, and so loses the line in a helper function."""
    original = TracerBase._filter_traceback_frames

    def innermost(tracer: TracerBase, frames: traceback.StackSummary) -> traceback.StackSummary:
        frame = _innermost_of_model(frames)
        return original(tracer, frames) if frame is None else traceback.StackSummary.from_list([frame])

    with mock.patch.object(TracerBase, "_filter_traceback_frames", innermost):
        yield


def _innermost_of_model(frames: traceback.StackSummary) -> traceback.FrameSummary | None:
    for frame in reversed(frames):
        if frame.filename == torch.export.__file__:
            break
        if is_the_models(frame.filename):
            return frame
    return None


@functools.cache
def is_the_models(file: str) -> bool:
    path = PurePath(file)
    if path.is_relative_to(_EXPORTER):
        return "tests" in path.relative_to(_EXPORTER).parts
    return not (file.startswith("<") or is_standard(file) or any(map(path.is_relative_to, _LIBRARIES)))


@functools.cache
def is_standard(file: str) -> bool:
    path = PurePath(file)
    return path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts


def model_line(error: BaseException) -> str:
    """Where a graph was running, and not the model, torch's text has the line that the node came from."""
    quoted = [traceback.FrameSummary(file, int(line), "") for file, line in _FRAME.findall(str(error))]
    frames = [frame for frame in [*traceback.extract_tb(error.__traceback__), *quoted] if is_the_models(frame.filename)]
    # The user's own comes first, and then that of a library which it calls.
    shown = [frame for frame in frames if "site-packages" not in frame.filename][-1:]
    shown += [frame for frame in frames[-1:] if frame not in shown]
    return ",".join(f" at {PurePath(frame.filename).name}:{frame.lineno} ({frame.line})" for frame in shown)
