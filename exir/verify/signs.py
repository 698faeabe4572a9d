"""Singular vectors and eigenvectors are fixed only up to their signs, which no two libraries choose alike.

So a model's results must not depend on that choice, and any right one is taken for PyTorch's.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.errors import ExportError
from rushlight.exir.capture.oracle import Oracle
from rushlight.exir.ir.closeness import is_near, is_within, magnitude, same_type, tolerance
from rushlight.exir.ir.interpreter import Interpreter, widened
from rushlight.exir.ir.nodes import Facts, aten, blocks, calls, is_call, is_random, operator_name, origin_of

_SVD, _EIGH = aten._linalg_svd.default, aten._linalg_eigh.default
# Every sign is turned, and then random ones, which miss a product of signs once in 2^9 times.
_ROUNDS = 10
# Turning a sign is exact, but mixing vectors rounds, and a model may amplify that.
_SLACK = 256


class _Turning(Interpreter):
    """Gives other vectors, which are just as right."""

    def __init__(self, turned: set[fx.Node], round_: int) -> None:
        super().__init__()
        self._turned, self._round, self._generator = turned, round_, torch.Generator()

    def call(self, node: fx.Node, args: Any) -> Any:
        results = super().call(node, args)
        if node not in self._turned:
            return results
        # A file gives equal matrices equal vectors.
        self._generator.manual_seed(hash((self._round, magnitude(args[0]))))
        if node.target is _EIGH:
            values, vectors = results
            return values, vectors * self._signs(values, vectors.dtype)
        u, values, vh = results
        signs = self._signs(values, u.dtype)
        return self._turn(u, signs), values, self._turn(vh.mH, signs).mH.resolve_conj()

    def _signs(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        draws = torch.rand(values.shape, generator=self._generator, dtype=values.dtype).unsqueeze(-2)
        if dtype.is_complex:
            return torch.exp(2j * math.pi * draws)
        return 1 - 2 * ((draws < 0.5) | (self._round == 0)).to(dtype)

    def _turn(self, vectors: Tensor, signs: Tensor) -> Tensor:
        """Those that only complete a basis may be any others that do."""
        own, rest = vectors.tensor_split([signs.shape[-1]], -1)
        normal = torch.randn(rest.shape[-1], 1, generator=self._generator, dtype=rest.dtype)
        rest = rest - 2 * (rest @ normal) @ normal.mH / normal.norm() ** 2
        return torch.cat([own * signs, rest], -1)


def check_signs_are_unseen(oracle: Oracle, lowered: fx.Graph) -> None:
    kept = {Facts(item).source for node in _finding_vectors(lowered) for item in (node, *node.users)}
    if not kept:
        return
    # What was folded into constants has eager's own signs.
    ordered = [node for node in _finding_vectors(oracle.method.graph) if _varies(node) or kept & {node, *node.users}]

    def results(interpreter: Interpreter) -> list[Any] | None:
        try:
            outcome = oracle.run_graph(interpreter)
        except (RuntimeError, IndexError):
            return None
        return [*outcome.values, *outcome.memory.values()]

    def is_seen(nodes: set[fx.Node]) -> bool:
        others = (results(_Turning(nodes, round_)) for round_ in range(_ROUNDS))
        return any(
            other is None or not all(is_near(*pair, _SLACK) for pair in zip(other, plain or (), strict=True))
            for other in others
        )

    if (plain := results(Interpreter())) is not None and is_seen(set(ordered)):
        node = next((node for node in ordered if is_seen({node})), ordered[0])
        raise ExportError(
            f"the results depend on the signs of the vectors from {operator_name(node.target)}, in {origin_of(node)}\n"
            "  Each library chooses those in its own way, so a file's would not be PyTorch's. Fix them in the model, "
            "as in `v * v.gather(-2, v.abs().argmax(-2, keepdim=True)).sign()`"
        )


def _finding_vectors(graph: fx.Graph) -> list[fx.Node]:
    return [node for block in blocks(graph) for node in calls(block, _SVD, _EIGH) if node.args[2]]


def _varies(node: fx.Node) -> bool:
    varying: set[fx.Node] = set()
    for item in node.graph.nodes:
        if item.op == "placeholder" or is_random(item) or not varying.isdisjoint(item.all_input_nodes):
            varying.add(item)
    return node in varying


def holds_vectors(node: fx.Node) -> bool:
    call = node.args[0] if node.target is operator.getitem else None
    return is_call(call, _SVD, _EIGH) and bool(node.args[1] != (1 if is_call(call, _SVD) else 0))


def has_other_signs(node: fx.Node, value: Any, expected: Any, operands: Any) -> bool:
    """Whether `value` holds right vectors, of the matrix that PyTorch found `expected` for."""
    if not holds_vectors(node) or not same_type(value, expected):
        return False
    matrix, vectors = widened(operands[0]), widened(value)
    if is_call(node.args[0], _EIGH):
        lower = matrix.tril() if operands[1].upper() == "L" else matrix.triu().mH
        matrix = lower + lower.tril(-1).mH
        wanted, found = torch.linalg.eigvalsh(matrix).diag_embed(), vectors.mH @ matrix @ vectors
    else:
        matrix, vectors = (matrix, vectors) if node.args[1] == 0 else (matrix.mH, vectors.mH)
        parts = vectors.mH @ matrix
        squares = torch.linalg.svdvals(matrix).square()
        wanted = torch.nn.functional.pad(squares, (0, parts.shape[-2] - squares.shape[-1])).diag_embed()
        found = parts @ parts.mH
    products = vectors.mH @ vectors
    pairs = (found, wanted), (products, torch.eye(products.shape[-1]).expand_as(products))
    return all(is_within(ours, theirs.to(ours.dtype), tolerance(value), magnitude) for ours, theirs in pairs)
