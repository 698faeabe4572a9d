"""The module and the line of Python that a node came from."""

import functools
import re
from dataclasses import dataclass
from pathlib import PurePath

import torch
from torch import fx

# The attribute under which capture holds a model whose method is not `forward`.
WRAPPED = "_rushlight_model"

_WRAPPERS = {WRAPPED, "_orig_mod", "_actual_script_module", "_empty_nn_module_stack_from_metadata_hook"}
_FRAME = re.compile(r'File "(?P<file>[^"]*)", line (?P<line>\d+), in [^\n]*(?:\n(?! *File ")(?P<code>[^\n]*))?')
_TORCH = PurePath(torch.__file__).parent


@dataclass(frozen=True)
class Origin:
    module: str = ""
    module_type: str = ""
    file: str = ""
    line: int = 0
    code: str = ""  # For messages at export. It is the user's source, so no file holds it.

    def __str__(self) -> str:
        module = f"{self.module or 'the model'} ({self.module_type})" if self.module_type else self.module
        place = f"{self.file}:{self.line}" + (f": {self.code}" if self.code else "") if self.file else ""
        return ", ".join(filter(None, [module, place])) or "an unknown place"


def user_path(path: str) -> str:
    """A module's or a weight's path without the wrappers that the user did not write."""
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def read_origin(node: fx.Node) -> Origin:
    """The origin that torch.export recorded."""
    path, module_type = next(reversed((node.meta.get("nn_module_stack") or {"": ("", "")}).values()))
    type_name = getattr(module_type, "__name__", module_type).rpartition(".")[2]
    return Origin(user_path(path), type_name, *_innermost_frame(node.meta.get("stack_trace") or ""))


@functools.lru_cache(maxsize=4096)
def _innermost_frame(trace: str) -> tuple[str, int, str]:
    frames = list(_FRAME.finditer(trace))
    outside_torch = [frame for frame in frames if not PurePath(frame["file"]).is_relative_to(_TORCH)]
    if not frames:
        return "", 0, ""
    frame = (outside_torch or frames)[-1]
    return portable_path(PurePath(frame["file"])), int(frame["line"]), (frame["code"] or "").strip()


def portable_path(path: PurePath) -> str:
    # An absolute path would leak the user's folders, and make the file differ from machine to machine.
    for index, part in reversed(list(enumerate(path.parts))):
        if part in ("site-packages", "dist-packages"):
            return "/".join(path.parts[index + 1 :])
    return path.name
