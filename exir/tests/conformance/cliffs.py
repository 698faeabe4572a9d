"""Times each operator alone on a million elements, against eager PyTorch. Arguments: [THREADS,... [PATTERN]]."""

import functools
import importlib.util
import re
import sys
import time

import torch
import torch.nn.functional as F

import rushlight
from rushlight.exir.tests.matching import Function

CLIFF = 1.5
SIDE = 1024

_UNARY = """abs acos acosh asin asinh atan atanh ceil clone cos cosh erf erfc erfinv exp exp2 expm1 floor isinf isnan
    log log10 log1p log2 logical_not logit neg reciprocal relu round rsqrt sigmoid sign signbit sin sinh sqrt tan
    tanh trunc tril triu nonzero sum mean prod amax argmax any var max ones_like rand_like randn_like"""
_ACTIVATIONS = "elu gelu glu hardsigmoid hardswish hardtanh leaky_relu silu"
_BINARY = """add sub mul div atan2 copysign eq lt floor_divide fmod hypot logical_and maximum nextafter pow remainder
    complex mm"""
_INTEGER = "add mul eq bitwise_and bitwise_left_shift bitwise_right_shift floor_divide remainder gcd maximum"
_ALONG = "sum mean prod amax argmax any var max softmax log_softmax cumsum cumprod cummax logcumsumexp sort"
_OTHERS = """
    x + 1; x * 2; x / 3; x > 0.5; x ** 2; x ** 2.5; torch.add(x, y, alpha=2); x + y[0]; x * y[:, :1]; x.clamp(0.2, 0.8)
    torch.where(mask, x, y); x.masked_fill(mask, 0); mask & mask.T; ~mask; mask.any(); mask.sum(); mask.float()
    x.half(); x.bfloat16(); x.double(); x.long(); x.bool(); half.float(); half + half; half.sum(); index.float()
    index.sum(); index.amax(1); small + small; double + double; double.exp(); double.sum()
    x.T.contiguous(); x.flip(0); x.flip(1); x.roll(5, 1); x[:, ::2].clone(); x[:256].repeat(2, 2)
    x[0].expand_as(x).clone(); x.slice_scatter(y[:9], 0, 0, 9)
    torch.cat([x, y], 1); torch.stack([x, y], 2); [part.clone() for part in x.split(256, 1)]
    F.pad(x, (1, 2, 3, 4)); F.pad(image, (2,) * 4, 'reflect'); F.pad(image, (2,) * 4, 'replicate')
    F.pixel_shuffle(image, 2); F.pixel_unshuffle(image, 2); image.permute(0, 2, 3, 1).contiguous()
    torch.arange(SIDE * SIDE) + index[0, 0]; x.topk(5); x.topk(300); x.flatten().sort(); torch.searchsorted(ramp, x)
    F.embedding(index[0], x); x.index_select(1, index[0]); x.gather(1, index); x.gather(0, index); x[index[0]]
    ramp[index]; x[index, index.T]; x[mask]; x.masked_select(mask); x.masked_scatter(mask, y); x.scatter(1, index, y)
    x.scatter_add(1, index, y); x.scatter_reduce(1, index, y, 'amax'); x.index_put((index[0],), y)
    x.index_put((index[0],), y, True); F.layer_norm(x, [SIDE]); F.group_norm(image, 8); F.instance_norm(image)
    F.batch_norm(image, ramp[:64], ramp[1:65]); F.batch_norm(image, None, None, training=True)
    F.max_pool2d(image, 2); F.max_pool2d(image, 3, 2, 1, return_indices=True); F.avg_pool2d(image, 2)
    F.avg_pool2d(image, 3, 1, 1); F.adaptive_avg_pool2d(image, 7); F.adaptive_max_pool2d(image, 7)
    F.max_pool3d(volume, 2); F.avg_pool3d(volume, 2); F.adaptive_avg_pool3d(volume, 5)
    F.interpolate(image, scale_factor=2); F.interpolate(image, scale_factor=1.5, mode='bilinear')
    F.interpolate(image, scale_factor=1.5, mode='bicubic'); F.interpolate(volume, scale_factor=1.5, mode='trilinear')
    F.interpolate(image, scale_factor=0.4, mode='bilinear', antialias=True)
    F.grid_sample(image, x[:128, :256].view(1, 128, 128, 2), align_corners=False)
    F.grid_sample(x[None, None], torch.stack([x, y], 2)[None], align_corners=False)
    torch.fft.rfft(x); torch.fft.rfft(x[:, :400]); torch.fft.fft(waves); torch.fft.irfft(waves); torch.fft.fft2(waves)
    waves.abs(); waves * waves; torch.cdist(x[:, :16], y[:, :16], 1); F.pdist(x[:, :16])
    waves + waves; waves / waves; small * small; small < 5; small >> 2; octets + octets; octets & 15; small.sum()
    double.log(); double.tanh(); double.amax(1); double.prod(1); index.sum(1); index.argmax(1)
    F.embedding_bag(bags, table); F.embedding_bag(bags, table, mode='max')
    F.embedding_bag(bags, table, mode='sum', per_sample_weights=y[:256, :64])
    F.conv3d(volume, taps, padding=1, groups=32)
"""


def expressions():
    listed = [f"torch.{name}(x)" for name in _UNARY.split()]
    listed += [f"F.{name}(signed)" for name in _ACTIVATIONS.split()]
    listed += [f"torch.{name}(x, y)" for name in _BINARY.split()]
    listed += [f"torch.{name}(index, counts)" for name in _INTEGER.split()]
    listed += [f"torch.{name}(x, {dim})" for name in _ALONG.split() for dim in (0, 1)]
    listed += [text.strip() for text in re.split("[;\n]", _OTHERS) if text.strip()]
    if importlib.util.find_spec("torchvision"):
        importlib.import_module("torchvision")
        listed.append("torch.ops.torchvision.nms(boxes, ramp, 0.5)")
    return [text.replace("acosh(x)", "acosh(above_one)") for text in listed]


def operands():
    torch.manual_seed(0)
    x, y = torch.rand(2, SIDE, SIDE)
    index = torch.randint(SIDE, (SIDE, SIDE))
    tensors = {"x": x, "y": y, "above_one": x + 1, "signed": x - 0.5, "mask": x > y, "ramp": torch.linspace(0, 1, SIDE)}
    tensors |= {"index": index, "counts": index % 7 + 1, "small": index.int(), "half": x.half(), "double": x.double()}
    tensors |= {"octets": index.byte(), "table": torch.rand(50_000, 64), "bags": torch.randint(50_000, (256, 64))}
    # There are a million pairs of boxes, and few overlap.
    corners = 50 * torch.rand(SIDE, 2)
    tensors |= {"boxes": torch.cat([corners, corners + 1], 1), "taps": torch.rand(32, 1, 3, 3, 3)}
    return tensors | {"image": x.view(1, 64, 128, 128), "volume": x.view(1, 32, 32, 32, 32), "waves": x + 1j * y}


def best_time(function):
    """In milliseconds."""
    if torch.get_num_threads() > 1:
        time.sleep(0.02)  # The other side's threads spin for a while after their last task.
    function()  # The first call may import a module, or start a thread.
    times = []
    while len(times) < 3 or sum(times) < 0.03:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def race(expression, tensors, thread_counts):
    """Our time and eager's, for each count."""
    used = {name: tensor for name, tensor in tensors.items() if re.search(rf"(?<!\.)\b{name}\b", expression)}
    function = eval(f"lambda {', '.join(used)}: {expression}", {"torch": torch, "F": F, "SIDE": SIDE})
    inputs = tuple(used.values())
    program = rushlight.export(Function(function), inputs, verify=False)
    arrays = [tensor.numpy() for tensor in inputs]
    for threads in thread_counts:
        torch.set_num_threads(threads)
        run = functools.partial(rushlight.load(program.buffer, threads=threads).run, "forward", arrays)
        yield best_time(run), best_time(lambda: function(*inputs))


def main(threads="1", pattern=""):
    thread_counts = [int(count) for count in threads.split(",")]
    tensors = operands()
    worst = []
    print(f"{'rushlight':>9} {'eager':>8} {'ratio':>6}  " * len(thread_counts) + f"(ms, threads: {threads})")
    for expression in expressions():
        if re.search(pattern, expression):
            times = list(race(expression, tensors, thread_counts))
            worst.append(max(ours / eager for ours, eager in times))
            cells = [f"{ours:9.3f} {eager:8.3f} {ours / eager:6.2f}" for ours, eager in times]
            print(*cells, expression, sep="  ", flush=True)
    print(f"{sum(ratio > CLIFF for ratio in worst)} of {len(worst)} take over {CLIFF} times as long as eager PyTorch")


if __name__ == "__main__":
    main(*sys.argv[1:])
