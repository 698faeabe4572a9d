"""Makes one program of each chain of element-wise calls: the end of the layer before it, or else a call of its own."""

from torch import fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.endings import end_layer, follows_layer
from rushlight.exir.backends.native.matching import is_float32, number_of
from rushlight.exir.backends.native.programs import LETTERS, Writer
from rushlight.exir.backends.native.steps import Chain, is_step, write_chain
from rushlight.exir.ir.editing import rewrite
from rushlight.exir.ir.nodes import Facts, common_origin, tensor_type
from rushlight.exir.ir.patterns import ANY_CALL
from rushlight.exir.ir.rules import Declined, Rules, require

# From the end, so that each chain is met at its last call.
rules = Rules(backwards=True)


@rules.on(ANY_CALL)
def _chain(last: fx.Node) -> None:
    if not (is_step(last) and is_float32(last)):
        return
    chain = _chain_to(last)
    operands = _operands_of(chain)
    for operand in sorted(operands, reverse=True):
        try:
            if follows_layer(operand):
                return end_layer(chain, operand, [other for other in operands if other is not operand])
        except Declined as reason:
            Facts(last).objection = Facts(last).objection or str(reason)
    if len(chain) > 1:
        rewrite(last, operators.elementwise, operands, _program_of(chain), origin=common_origin(sorted(chain)))


def _chain_to(last: fx.Node, is_too_much: bool = False) -> Chain:
    """A call of another shape stays out, since it would be repeated along the axes where it is broadcast.

    Only if all the others together are too much for a program is it written again for each that is added.
    """
    chain, pending = {last}, set(last.all_input_nodes)
    while pending and len(chain) <= len(LETTERS):
        pending.remove(node := max(pending))  # The latest, so all its users within the chain are known.
        if not (is_step(node) and tensor_type(node).shape == tensor_type(last).shape and chain.issuperset(node.users)):
            continue
        if is_too_much and (objection := _objection_to(chain | {node})):
            Facts(node).objection = objection
        else:
            chain.add(node)
            pending.update(node.all_input_nodes)
    return chain if is_too_much or len(chain) == 1 or not _objection_to(chain) else _chain_to(last, is_too_much=True)


def _objection_to(chain: Chain) -> str | None:
    try:
        _program_of(chain)
    except Declined as reason:
        return str(reason)
    return None


def _operands_of(chain: Chain) -> list[fx.Node]:
    inputs = [item for node in sorted(chain) for item in node.all_input_nodes]
    return list(dict.fromkeys(item for item in inputs if item not in chain and number_of(item) is None))


def _program_of(chain: Chain) -> str:
    operands = _operands_of(chain)
    require(operands, "it reads only numbers")
    return write_chain(Writer(len(operands)), chain, dict(zip(operands, LETTERS, strict=False)))
