"""Rounds a weight to 4 bits so that the layer's results change least, where plain rounding looks at weights alone.

This is GPTQ (Frantar et al., 2022): columns are rounded one by one, and those still to come make up for the error, as
far as their inputs are correlated. The most important columns go first. Groups keep their places, and their scales
are chosen beforehand, so the format is that of plain rounding.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.quantize.rounding import narrow_scales

# With fewer different rows, nothing is known of a layer's inputs.
FEWEST_ROWS = 128
# A row counts as at most so many times the typical one. A transformer's first token can outweigh all others.
_LOUDEST = 2
_HELD_OUT_SHARE, _MOST_HELD_OUT = 1 / 4, 512
# What may be added to the Hessian's diagonal, as a share of its typical element.
_DAMPINGS = (16.0, 4.0, 1.0, 1 / 4, 1 / 16)
# The error that is foreseen for the held-out rows must be below this share of plain rounding's.
_WORTHWHILE = 0.95
_COLUMNS_AT_ONCE = 64


@dataclass(frozen=True)
class Weighting:
    """What a layer's inputs say of the errors in its weight's columns."""

    order: Tensor  # In which they are rounded.
    feedback: Tensor  # In that order: how much of an earlier column's error, [column, earlier], each makes up for.
    importance: Tensor  # Of each column's own rounding, in the weight's order.


def weigh(rows: Tensor, fewest: int = FEWEST_ROWS) -> Weighting | None:
    """From the inputs, [rows, depth]. None if they promise no gain on inputs that are not among them.

    Few rows show correlations that are not there. Damping hides those, so the last rows are held out to choose it.
    """
    rows = _distinct(rows)
    if len(rows) < fewest:
        return None
    rows /= rows.abs().max()
    norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    rows /= norms.clamp(min=_LOUDEST * float(norms[norms > 0].median()))
    count = min(int(len(rows) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    fitted, held_out = rows[:-count], rows[-count:]
    hessian = fitted.T @ fitted
    if (damping := _best_damping(hessian, held_out)) is not None:
        return _factored(hessian.addmm_(held_out.T, held_out), damping)
    # Channels that are not correlated may still differ in importance.
    if _foretells(hessian.diagonal(), held_out.square().sum(0)):
        return _factored(rows.square().sum(0).diag(), 1)
    return None


def round_weighted(weight: Tensor, weighting: Weighting, group: int) -> tuple[Tensor, Tensor]:
    """As `round_groups` does in 4 bits."""
    padding = [0, -weight.shape[1] % group]
    importance = F.pad(weighting.importance, padding).view(-1, group)
    scales = narrow_scales(F.pad(weight, padding).unflatten(1, [-1, group]), importance).squeeze(-1)
    # Each column becomes its error, once it is rounded.
    errors, steps = weight.T[weighting.order].contiguous(), scales.T.contiguous().numpy()
    whole, groups = torch.empty_like(errors), (weighting.order // group).tolist()
    for start in range(0, len(errors), _COLUMNS_AT_ONCE):
        block = slice(start, start + _COLUMNS_AT_ONCE)
        wanted = torch.addmm(errors[block], weighting.feedback[block, :start], errors[:start])
        # NumPy's calls cost a fraction of PyTorch's.
        within, own = weighting.feedback[block, block].numpy(), errors[block].numpy()
        for index, (column, levels) in enumerate(zip(wanted.numpy(), whole[block].numpy(), strict=True)):
            step = steps[groups[start + index]]
            column += np.einsum("i,ij->j", within[index, :index], own[:index])
            np.rint(np.minimum(np.maximum(column / step, -8), 7), out=levels)
            own[index] -= levels * step
    return whole[weighting.order.argsort()].T, scales


def _distinct(rows: Tensor) -> Tensor:
    """The finite ones, each once. A row that is both fitted and held out would vouch for itself."""
    probe = torch.rand(rows.shape[1], generator=torch.Generator().manual_seed(0))
    marks = (rows * probe).sum(1).numpy()
    firsts = np.sort(np.unique(marks, return_index=True)[1])
    return rows[firsts[np.isfinite(marks[firsts])]]


def _best_damping(hessian: Tensor, held_out: Tensor) -> float | None:
    errors: dict[float, float] = {}
    for damping in _DAMPINGS:
        weighting = _factored(hessian, damping)
        errors[damping] = math.inf if weighting is None else _foreseen_error(weighting, held_out)
        if errors[damping] > min(errors.values()):
            break
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < _WORTHWHILE * float(held_out.square().sum()) else None


def _foretells(fitted: Tensor, held_out: Tensor) -> bool:
    """Whether the fitted importances explain most of how the held-out ones differ from each other."""
    fitted, held_out = fitted / fitted.mean(), held_out / held_out.mean()
    return bool(torch.dist(held_out, fitted) < torch.linalg.vector_norm(held_out - 1) / 2)


def _factored(hessian: Tensor, damping: float) -> Weighting | None:
    """With H = R @ R.T for an upper triangle R, the layer's error is the sum of the squares of errors @ R."""
    backwards = hessian.diagonal().argsort(stable=True)
    damped = hessian[backwards[:, None], backwards]
    diagonal = damped.diagonal()
    diagonal += damping * (diagonal + diagonal.median()) / 2
    lower, failure = torch.linalg.cholesky_ex(damped)
    if failure:
        return None
    pivots = lower.diagonal().clone()
    importance = torch.empty_like(pivots).index_copy_(0, backwards, pivots.square())
    return Weighting(backwards.flip(0), lower.div_(pivots).T.flip(0, 1).contiguous(), importance)


def _foreseen_error(weighting: Weighting, rows: Tensor) -> float:
    """What is left of each column of the inputs, once later ones have stood in for it, meets its rounding error."""
    columns = rows.T[weighting.order]
    left = torch.linalg.solve_triangular(weighting.feedback.T, columns, upper=True, unitriangular=True)
    return float(left.square().sum())
