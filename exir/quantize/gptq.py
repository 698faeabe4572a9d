"""Rounds a weight to 4 bits so that the layer's results change least, where plain rounding looks at weights alone.

This is GPTQ (Frantar et al., 2022): columns are rounded one by one, and those still to come make up for the error, as
far as their inputs are correlated. The most important columns go first. Groups keep their places, and their scales
are chosen beforehand, so the format is that of plain rounding. Before that, a weight may be corrected for what the
rounding of earlier layers did to its inputs.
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
_QUIETEST = 2.0**-60
# Most heads attend to a sequence's first token, so its errors reach all others. It counts as this many times as loud
# as the typical row, if there are enough of its kind.
_START_LOUDNESS, _FEWEST_STARTS = 8, 8
_HELD_OUT_SHARE, _MOST_HELD_OUT = 1 / 4, 512
# What may be added to the Hessian's diagonal, as a share of its typical element.
_DAMPINGS = (16.0, 4.0, 1.0, 1 / 2, 1 / 4, 1 / 16)
# The error that is foreseen for the held-out rows must be below this share of plain rounding's.
_WORTHWHILE = 0.95
_COLUMNS_AT_ONCE = 64


@dataclass(frozen=True)
class _Sample:
    """The rows that count, each times its factor. The last ones are held out."""

    places: Tensor  # Among all rows.
    factors: Tensor
    fitted: Tensor
    held_out: Tensor


@dataclass(frozen=True)
class Weighting:
    """What a layer's inputs say of the errors in its weight's columns."""

    sample: _Sample
    order: Tensor  # In which they are rounded.
    feedback: Tensor  # In that order: how much of an earlier column's error, [column, earlier], each makes up for.
    importance: Tensor  # Of each column's own rounding, in the weight's order.


def weigh(rows: Tensor, fewest: int = FEWEST_ROWS, starts: Tensor | None = None) -> Weighting | None:
    """From the inputs, [rows, depth]. None if they promise no gain on inputs that are not among them.

    Few rows show correlations that are not there. Damping hides those, so the last rows are held out to choose it.
    `starts` says which rows start a sequence.
    """
    places = _distinct(rows)
    if len(places) < fewest:
        return None
    sample = _sample(rows, places, starts)
    hessian = sample.fitted.T @ sample.fitted
    if weighting := _best_damped(sample, hessian):
        return weighting
    # Channels that are not correlated may still differ in importance.
    if _foretells(hessian.diagonal(), sample.held_out.square().sum(0)):
        return _factored(sample, hessian.diagonal().diag(), 1)
    return None


def correction(weighting: Weighting, drift: Tensor) -> Tensor:
    """What to add to a weight, so that its sums gain `drift`, [rows, features]. That is left with what they don't.

    It is a ridge regression, of which as much is taken as the held-out rows bear out.
    """
    sample, order, lower = weighting.sample, weighting.order, weighting.feedback
    wanted = drift[sample.places].mul_(sample.factors).nan_to_num_(0, 0, 0)
    fitted, held_out = wanted.split([len(sample.fitted), len(sample.held_out)])
    change = torch.linalg.solve_triangular(lower.T, (sample.fitted.T @ fitted)[order], upper=True, unitriangular=True)
    change /= weighting.importance[order, None]
    change = torch.linalg.solve_triangular(lower, change, upper=False, unitriangular=True)[order.argsort()]
    gained = torch.cat([sample.fitted @ change, sample.held_out @ change])
    foreseen = gained[len(fitted) :]
    share = float(((foreseen * held_out).sum() / foreseen.square().sum()).nan_to_num(0, 0, 0).clamp(0, 1))
    if not share or not change.isfinite().all():
        return torch.zeros_like(change.T)
    drift.index_add_(0, sample.places, gained.div_(sample.factors), alpha=-share)
    scaled: Tensor = change.T * share
    return scaled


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
    """The places of the finite ones, each once. A row that is both fitted and held out would vouch for itself."""
    probe = torch.rand(rows.shape[1], generator=torch.Generator().manual_seed(0))
    marks = (rows * probe).sum(1).numpy()
    firsts = np.sort(np.unique(marks, return_index=True)[1])
    return torch.from_numpy(firsts[np.isfinite(marks[firsts]) & (marks[firsts] != 0)])


def _sample(rows: Tensor, places: Tensor, starts: Tensor | None) -> _Sample:
    rows = rows[places]
    largest = max(map(abs, map(float, rows.aminmax())))
    norms = torch.linalg.vector_norm(rows.div_(largest), dim=1, keepdim=True).clamp(min=_QUIETEST)
    factors = 1 / norms.clamp(min=_LOUDEST * float(norms.median()))
    if starts is not None and starts.sum() >= _FEWEST_STARTS:
        factors = torch.where(starts[places, None], _START_LOUDNESS / _LOUDEST / norms, factors)
    count = min(int(len(rows) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    rows *= factors
    return _Sample(places, factors / largest, rows[:-count], rows[-count:])


def _best_damped(sample: _Sample, hessian: Tensor) -> Weighting | None:
    best, least = None, math.inf
    for damping in _DAMPINGS:
        weighting = _factored(sample, hessian, damping)
        if weighting is None or (error := _foreseen_error(weighting)) > least:
            break
        best, least = weighting, error
    return best if least < _WORTHWHILE * float(sample.held_out.square().sum()) else None


def _foretells(fitted: Tensor, held_out: Tensor) -> bool:
    """Whether the fitted importances explain most of how the held-out ones differ from each other."""
    fitted, held_out = fitted / fitted.mean(), held_out / held_out.mean()
    return bool(torch.dist(held_out, fitted) < torch.linalg.vector_norm(held_out - 1) / 2)


def _factored(sample: _Sample, hessian: Tensor, damping: float) -> Weighting | None:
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
    return Weighting(sample, backwards.flip(0), lower.div_(pivots).T.flip(0, 1).contiguous(), importance)


def _foreseen_error(weighting: Weighting) -> float:
    """What is left of each column of the inputs, once later ones have stood in for it, meets its rounding error."""
    columns = weighting.sample.held_out.T[weighting.order]
    left = torch.linalg.solve_triangular(weighting.feedback.T, columns, upper=True, unitriangular=True)
    return float(left.square().sum())
