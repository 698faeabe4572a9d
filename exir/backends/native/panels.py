"""The layout in which kernels read a weight straight from the file."""

import torch
from torch import Tensor

# Output channels in a panel: one cache line of float32, and a whole number of vectors on every processor.
PANEL = 16


def pack_panels(weight: Tensor, groups: int = 1, dtype: torch.dtype | None = None) -> Tensor:
    """From [features, depth...] to [groups, panels, depth, PANEL], with zeros to fill each group's last panel."""
    return pack_groups(weight.detach().unflatten(0, [groups, -1]), dtype)


def pack_groups(grouped: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The same from [groups, features of each, depth...]."""
    whole, rest = divmod(grouped.shape[1], PANEL)
    panels = grouped.new_empty(len(grouped), whole + bool(rest), *grouped.shape[2:], PANEL, dtype=dtype)
    # Written through a view, so that there is no copy but the result.
    features = panels.movedim(-1, 2)
    features[:, :whole] = grouped[:, : whole * PANEL].unflatten(1, [whole, PANEL])
    if rest:
        features[:, whole, :rest], features[:, whole, rest:] = grouped[:, -rest:], 0
    return panels.flatten(2, -2)


def unpack_panels(panels: Tensor, features: int) -> Tensor:
    return panels.mT.flatten(1, 2)[:, : features // len(panels)].flatten(0, 1)
