"""The exporter relies on private parts of torch. A version in which they have moved is refused as such."""

import contextlib
import pkgutil
from collections.abc import Iterator

import torch

from rushlight.errors import ExportError

_KNOWN_VERSION = "2.13"
# Those that no import would miss: they are patched, or looked up in the middle of an export.
_PRIVATE_PARTS = (
    "torch._C:_current_autograd_node",
    "torch._C:_after_ADInplaceOrView_keyset",
    "torch._dynamo._trace_wrapped_higher_order_op:mod_index",
    "torch._export.utils:_maybe_find_pre_dispatch_tf_mode_for_export",
    "torch._functorch.predispatch:_remove_batch_dim_impl",
    "torch._guards:detect_fake_mode",
    "torch._library.simple_registry:singleton",
    "torch._subclasses.fake_impls:op_implementations_dict",
    "torch.autograd:_get_sequence_nr",
    "torch.fx.experimental._config:backed_size_oblivious",
    "torch.fx.experimental.sym_node:SymNode.guard_bool",
    "torch.fx.experimental.proxy_tensor:_side_effectful_need_to_be_preserved_pre_dispatch",
    "torch.fx.proxy:TracerBase._filter_traceback_frames",
    "torch.fx.proxy:TracerBase.create_node",
    "torch.library:_scoped_library",
    "torch.nn:Module._call_impl",
)


@contextlib.contextmanager
def importing_from_torch() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        if isinstance(error, ImportError) and not (error.name or "").startswith("torch"):
            raise
        raise _unsupported(str(error)) from error


def check_private_parts() -> None:
    for name in _PRIVATE_PARTS:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise _unsupported(f"there is no {name.replace(':', '.')}") from error


def _unsupported(reason: str) -> ExportError:
    return ExportError(
        f"rushlight can't export with torch {torch.__version__}, in which a private part that it needs has moved "
        f'({reason}): upgrade rushlight, or pip install "torch=={_KNOWN_VERSION}.*"'
    )
