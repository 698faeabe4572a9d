"""Lets attention work in 16-bit integers where its result is about to be rounded to 8 bits anyway."""

from torch import fx

from rushlight.exir.backends.native import operators as floats
from rushlight.exir.ir.editing import rewrite_by_name
from rushlight.exir.ir.nodes import aten, constant_of, is_call, named_args
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules, require
from rushlight.exir.quantize import operators
from rushlight.exir.quantize.formats import FORMATS

_MOVES = (aten.view.default, aten.permute.default, aten.clone.default, aten.squeeze.dims, aten.unsqueeze.default)

rules = Rules()


@rules.on(call(floats.attention))
def _round_attention(node: fx.Node) -> None:
    require(_is_rounded_next(node), "not all of its result goes to layers that round it to 8 bits")
    rewrite_by_name(node, operators.quantized_attention)


def _is_rounded_next(value: fx.Node) -> bool:
    return all(_is_rounded_next(user) if _passes_on(user) else _rounds(user, value) for user in value.users)


def _passes_on(node: fx.Node) -> bool:
    """Equalizing may scale the channels on their way."""
    return is_call(node, *_MOVES) or (is_call(node, aten.mul.Tensor) and constant_of(node.args[1]) is not None)


def _rounds(layer: fx.Node, value: fx.Node) -> bool:
    if not is_call(layer, operators.quantized_linear):
        return False
    arguments = named_args(layer)
    is_narrow = arguments["arithmetic"] != "float" and FORMATS[arguments["bits"]].activation_bits == 8
    return is_narrow and arguments["residual"] is not value
