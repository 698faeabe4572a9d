"""Estimates how much an error in each channel of each image matters, from the weights that come after it."""

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import DIV, div, mul, per_channel
from rushlight.exir.ir.nodes import args_of, aten, is_call, named_args, tensor_of, tensor_type, type_of
from rushlight.exir.ir.patterns import match
from rushlight.exir.quantize.grids import channels_of, is_image, moved_images, sliced_channels

# The share of an error's power that an activation lets through, on average.
_THROUGH_ACTIVATION = 0.5


def squared_gains(graph: fx.Graph) -> dict[fx.Node, Tensor]:
    """Errors are taken to be independent. Only the ratios within one image mean anything."""
    gains: dict[fx.Node, Tensor] = {}
    for image in filter(is_image, reversed(graph.nodes)):
        if image.op != "get_attr":
            total = torch.zeros(channels_of(image), dtype=torch.float64)
            for user in filter(gains.__contains__, image.users):
                _add_through(user, image, gains[user], total)
            gains[image] = total if total.any() and total.isfinite().all() else torch.ones_like(total)
    return gains


def _factors(user: fx.Node, image: fx.Node) -> Tensor | None:
    """Those of each channel, if a call multiplies or divides the image by a constant."""
    found = match(mul("x", "other") | div("x", "other"), user, x=image)
    factors = per_channel(found.other, tensor_type(image), 1) if found and type_of(user) == type_of(image) else None
    return 1 / factors if factors is not None and is_call(user, *DIV) else factors


def _add_through(user: fx.Node, image: fx.Node, after: Tensor, total: Tensor) -> None:
    if is_call(user, operators.conv_layer) and user.args[0] is image:
        layer = named_args(user)
        norms = torch.linalg.vector_norm(tensor_of(layer["weight"]).flatten(2), dim=2).unflatten(
            0, [layer["groups"], -1]
        )
        through = 1 if layer["activation"] == "none" else _THROUGH_ACTIVATION
        total += (after.view(len(norms), 1, -1) @ norms.double().square_()).flatten() * through
    elif is_call(user, operators.channel_affine):
        total += after * tensor_of(args_of(user)[1]).double().square()
    elif is_call(user, aten.cat.default) and (parts := moved_images(user)):
        for part, share in zip(parts, after.split([channels_of(part) for part in parts]), strict=True):
            total += share if part is image else 0
    elif is_call(user, aten.slice.Tensor) and moved_images(user):
        total[sliced_channels(user)] += after
    elif (factors := _factors(user, image)) is not None:
        total += after * factors.square()
    # Errors cancel in a mean over all pixels.
    elif len(after) == len(total) and tensor_type(user).shape[2:] != (1, 1):
        total += after
