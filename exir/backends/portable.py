"""Files that ExecuTorch 1.5.1 runs too: its operators, less the cases that it fails on or gets wrong."""

from collections.abc import Callable
from importlib import resources
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload

from rushlight.exir.backends.target import Operators, Target
from rushlight.exir.ir.editing import insert
from rushlight.exir.ir.nodes import args_of, aten, first_result_alone, is_tensor, named_args, tensor_type, type_of
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules
from rushlight.exir.ir.types import tensors_in

_REAL = frozenset({"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"})
_TAKE_COMPLEX = {"aten::_fft_r2c.out", "aten::_fft_c2r.out", "aten::view_as_real_copy.out"}
_FILTERS = (aten.upsample_bilinear2d.vec, aten._upsample_bilinear2d_aa.default)


def executorch_operators() -> Operators:
    lines = resources.files(__package__).joinpath("executorch_operators.txt").read_text("utf-8").splitlines()
    names = [line for line in lines if not line.startswith("#")]
    return {name: _REAL | {"complex64"} if name in _TAKE_COMPLEX else _REAL for name in names}


def portable_target(operators: Operators | None, name: str = "portable") -> Target:
    """`operators` are those of our own runtime, which must run the file as well."""
    theirs = executorch_operators()
    ours = theirs if operators is None else operators
    shared = {kernel: dtypes & ours[kernel] for kernel, dtypes in theirs.items() if kernel in ours}
    return Target(
        name, shared, rewrites=_REWRITES, stages={"correct": _corrections}, objection=_objection, shares_state=False
    )


def _remainder(x: Any, y: Any) -> Any:
    """ExecuTorch gives an integer remainder the dividend's sign."""
    if torch.result_type(x, y).is_floating_point:
        return NotImplemented
    truncated = torch.fmod(x if isinstance(x, Tensor) else torch.full_like(y, x, dtype=torch.result_type(x, y)), y)
    return torch.where((truncated != 0) & ((truncated < 0) != (y < 0)), truncated + y, truncated)


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    *rest: Any,
) -> Any:
    """ExecuTorch has no 3-D convolution: sum a 2-D one over the kernel's depth."""
    if x.dim() != 5 or transposed:
        return NotImplemented
    stride, padding, dilation = (list(values) * (3 // len(values)) for values in (stride, padding, dilation))
    x = torch.nn.functional.pad(x, (0, 0, 0, 0, padding[0], padding[0])).transpose(1, 2)
    reach = x.shape[1] - dilation[0] * (weight.shape[2] - 1)
    total = None
    for tap in range(weight.shape[2]):
        planes = x[:, tap * dilation[0] : tap * dilation[0] + reach : stride[0]]
        part = torch.conv2d(
            planes.flatten(0, 1),
            weight[:, :, tap],
            None if tap else bias,
            stride[1:],
            padding[1:],
            dilation[1:],
            rest[1],
        ).unflatten(0, planes.shape[:2])
        total = part if total is None else total + part
    assert total is not None
    return total.transpose(1, 2).contiguous()


def _constant_pad(x: Tensor, pad: list[Any], value: float = 0) -> Any:
    """ExecuTorch does not crop."""
    if not any(isinstance(amount, int) and amount < 0 for amount in pad):
        return NotImplemented
    x = torch.constant_pad_nd(x, [torch.sym_max(amount, 0) for amount in pad], value)
    for index in range(len(pad) // 2):
        start, end = torch.sym_max(-pad[2 * index], 0), torch.sym_max(-pad[2 * index + 1], 0)
        x = x.narrow(-1 - index, start, x.shape[-1 - index] - start - end)
    return x.contiguous()


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Any:
    """ExecuTorch's takes no float64."""
    if x.dtype is not torch.float64 or x.numel() == 0:
        return NotImplemented
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


_REWRITES: dict[Any, Callable[..., Any]] = {
    aten.remainder.Tensor: _remainder,
    aten.remainder.Scalar: _remainder,
    aten.remainder.Scalar_Tensor: _remainder,
    aten._log_softmax.default: _log_softmax,
    aten.convolution.default: _convolution,
    # ExecuTorch's takes no negative axis.
    aten.narrow_copy.default: lambda *args: torch.narrow(*args).clone(),
    aten.constant_pad_nd.default: _constant_pad,
}

_corrections = Rules()


@_corrections.on(call(aten.native_layer_norm.default, "x", "shape"))
def _centre_norm(node: fx.Node, x: fx.Node, shape: list[Any]) -> None:
    """ExecuTorch subtracts the squared mean from the mean square, which loses a small variance around a large mean."""
    type_, count = tensor_type(x), len(shape)
    # In 16 bits the subtraction would add more error than it saves.
    if first_result_alone(node) is not None and type_.dtype.itemsize >= 4:
        means = type_.reshaped(*type_.shape[:-count], *[1] * count)
        mean = insert(node, means, aten.mean.dim, x, list(range(type_.rank - count, type_.rank)), True)
        node.update_arg(0, insert(node, type_, aten.sub.Tensor, x, mean))


def _objection(node: fx.Node) -> str | None:
    arguments = named_args(node) if isinstance(node.target, OpOverload) else {}
    takes_axis = arguments.get("dim") not in (None, []) and node.target is not aten.unsqueeze.default
    if takes_axis and is_tensor(node.args[0]) and tensor_type(node.args[0]).rank == 0:
        return "ExecuTorch takes no axis of a 0-d tensor"
    if is_tensor(index := arguments.get("index")) and tensor_type(index).dtype is not torch.int64:
        return None if node.target is aten.index_select.default else "ExecuTorch takes only int64 indices here"
    if node.target in _FILTERS and tensor_type(node).dtype is torch.uint8:
        return "ExecuTorch rounds uint8 otherwise than PyTorch"
    if node.target is aten._fft_r2c.default and not arguments["onesided"]:
        return "ExecuTorch computes only the one-sided transform, as rfft does"
    if node.target is aten.max_pool2d_with_indices_backward.default:
        return "ExecuTorch leaves the gradient unset where no maximum lies"
    convolves = node.target in (aten.convolution.default, aten.convolution_backward.default)
    if convolves and tensor_type(named_args(node)["weight"]).rank > 4:
        return "ExecuTorch has no 3-D form of it"
    if node.target is torch.ops.higher_order.scan:
        stacked = tensors_in(type_of(node))[len(args_of(node)[1]) :]
        if not all(tensor.reshaped(*tensor.shape[1:]).is_static for tensor in stacked):
            return "ExecuTorch can't stack steps whose sizes are dynamic"
    return None
