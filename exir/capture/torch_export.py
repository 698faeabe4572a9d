"""The settings under which torch traces and decomposes, and its failures as ours."""

import contextlib
import traceback
import warnings
from collections.abc import Iterator
from pathlib import PurePath

import torch
from torch.fx.experimental import _config

from rushlight.errors import Error, ExportError

_NOT_THE_MODEL = (PurePath(torch.__file__).parent, PurePath(__file__).parents[1], PurePath(contextlib.__file__))


@contextlib.contextmanager
def torch_export_settings(action: str) -> Iterator[None]:
    # Without the patch torch assumes that no dynamic size is 0 or 1, and freezes an example's size of 1.
    with _config.patch(backed_size_oblivious=True), warnings.catch_warnings():  # type: ignore[attr-defined]
        warnings.filterwarnings("ignore", category=FutureWarning)
        # Recurrent layers cache their own parameters in a list.
        warnings.filterwarnings("ignore", message=r"The tensor attributes? \S*_flat_weights")
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise ExportError(f"{action} failed{_model_line(error)}: {type(error).__name__}: {error}") from error


def _model_line(error: Exception) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = PurePath(frame.filename)
        if not frame.filename.startswith("<") and not any(map(path.is_relative_to, _NOT_THE_MODEL)):
            return f" at {path.name}:{frame.lineno} ({frame.line})"
    return ""
