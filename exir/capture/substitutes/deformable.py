"""torchvision's deformable convolution: a sample of the image for each tap, and then one product."""

import torch
import torch.nn.functional as F
from torch import Tensor


def deform_conv2d(x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: int) -> Tensor:
    strides, paddings, dilations = options[0:2], options[2:4], options[4:6]
    groups, offset_groups, uses_mask = options[6:]
    (batch, channels, *sides), (features, _, *kernel) = x.shape, weight.shape
    taps, (rows, columns) = kernel[0] * kernel[1], offset.shape[2:]
    # A position's fraction must not suffer from the way to grid_sample's units, at least in 16 bits.
    dtype = torch.promote_types(x.dtype, torch.float32)
    shifts = offset.to(dtype).reshape(batch * offset_groups, *kernel, 2, rows, columns)

    def coordinates(axis: int) -> Tensor:
        reach = dilations[axis] * (kernel[axis] - 1)
        count = (sides[axis] + 2 * paddings[axis] - reach - 1) // strides[axis] + 1
        torch._check(count == offset.shape[2 + axis], lambda: "the offsets do not have the sizes of the result")
        own = torch.arange(kernel[axis]).view(-1, *[1] * (3 - axis)) * dilations[axis] - paddings[axis]
        windows = torch.arange(offset.shape[2 + axis]).view(-1, *[1] * (1 - axis)) * strides[axis]
        return (2 * (own + windows + shifts[:, :, :, axis]) + 1) / sides[axis] - 1

    grid = torch.stack([coordinates(1), coordinates(0)], -1).reshape(batch * offset_groups, taps, rows * columns, 2)
    images = x.to(dtype).reshape(batch * offset_groups, channels // offset_groups, *sides)
    samples = F.grid_sample(images, grid, align_corners=False)
    if uses_mask:
        samples = samples * mask.reshape(batch * offset_groups, 1, taps, rows * columns)
    samples = samples.reshape(batch, groups, channels // groups * taps, rows * columns)
    products = weight.to(dtype).reshape(groups, features // groups, channels // groups * taps) @ samples
    return (products.reshape(batch, features, rows, columns) + bias.view(features, 1, 1)).to(x.dtype)
