"""EmbeddingBag. It is a lookup and then a pooling, so that its table is quantized, tied or narrowed as any other is.

Where the lookup is still a plain one after all that, the pooling reads the table itself.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._ops import OpOverload

from rushlight.exir.backends.native.matching import FUSED_DTYPES
from rushlight.exir.backends.native.operators import ON_ROWS, define
from rushlight.exir.ir.editing import rewrite_by_name
from rushlight.exir.ir.nodes import aten, tensor_type
from rushlight.exir.ir.patterns import call, named
from rushlight.exir.ir.rules import Rules
from rushlight.exir.passes.decompositions.indexing import BAG_OPERATORS, pool_bags

rules = Rules()


@define(
    "Tensor table, Tensor indices, Tensor offsets, str mode, Tensor? weights, bool include_last_offset, "
    "int padding_idx, bool is_gathered",
    ON_ROWS,
)
def embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor, mode: str, *rest: Any) -> Tensor:
    """As F.embedding_bag, but in float32. If the table `is_gathered`, it has a row for each of the indices in turn."""
    weights, include_last_offset, padding_idx, is_gathered = rest
    rows = (table if is_gathered else F.embedding(indices, table)).to(torch.promote_types(table.dtype, torch.float32))
    ends = offsets[1:] if include_last_offset else F.pad(offsets, [0, 1], value=len(indices))[1:]
    if offsets[:1].any() or (ends < offsets[: len(ends)]).any() or (ends > len(indices)).any():
        raise RuntimeError(f"the offsets must rise from 0 to at most {len(indices)}")
    if not len(ends) or not rows.shape[1]:
        return rows.new_zeros(len(ends), rows.shape[1])
    count = int(ends[-1])
    places = torch.where(indices == padding_idx, len(rows), torch.arange(len(rows)))[:count]
    return F.embedding_bag(
        places,
        F.pad(rows, [0, 0, 0, 1]),
        offsets[: len(ends)].long(),
        mode=mode,
        per_sample_weights=None if weights is None else weights[:count],
        padding_idx=len(rows),
    )


def _empty_result(table: Tensor, indices: Tensor, offsets: Tensor, mode: str, *rest: Any) -> Tensor:
    return table.new_empty(offsets.shape[0] - rest[1], table.shape[1], dtype=torch.float32)


torch.library.register_fake(embedding_bag, _empty_result)


def _pool(rows: Tensor, indices: Tensor, offsets: Tensor, mode: str, weights: Tensor | None, *options: Any) -> Any:
    if rows.dtype not in FUSED_DTYPES:
        return NotImplemented
    weights = None if weights is None else weights.float()
    return embedding_bag(rows, indices, offsets, mode, weights, *options, True).to(rows.dtype)


REWRITES: dict[OpOverload, Callable[..., Any]] = dict.fromkeys(
    BAG_OPERATORS, lambda *args, **kwargs: pool_bags(*args, **kwargs, pool=_pool)
)

_LOOKUP = call(
    aten.embedding.default, named("table", where=lambda table: tensor_type(table).dtype in FUSED_DTYPES), "indices"
)


@rules.on(
    call(embedding_bag, _LOOKUP | call(aten._to_copy.default, _LOOKUP, torch.float32), "indices", *[...] * 5, True)
)
def _read_the_table(node: fx.Node, table: fx.Node, indices: fx.Node) -> None:
    rewrite_by_name(node, embedding_bag, table=table, is_gathered=False)
