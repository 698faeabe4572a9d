"""The layout in which kernels read a weight straight from the file."""

import torch.nn.functional as F
from torch import Tensor

# Output channels in a panel: one cache line, and a whole number of vectors on every processor.
PANEL = 16


def pack_panels(weight: Tensor, groups: int = 1) -> Tensor:
    """From [features, depth] to [groups, panels, depth, PANEL], with zeros to fill each group's last panel."""
    grouped = weight.detach().unflatten(0, [groups, -1])
    padded = F.pad(grouped, [0, 0, 0, -grouped.shape[1] % PANEL])
    return padded.reshape(groups, -1, PANEL, weight.shape[1]).mT.contiguous()


def unpack_panels(panels: Tensor, features: int) -> Tensor:
    return panels.mT.flatten(1, 2)[:, : features // len(panels)].flatten(0, 1)
