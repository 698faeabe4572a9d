"""Small models that between them reach every node that the partitioner writes, and each reason to leave one outside."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import nn

from rushlight.exir.tests.matching import Function
from rushlight.schema import container, xnnpack_payload


def graphs_of(program):
    file = container.read_program(program.buffer)
    delegates = file.program.execution_plan[0].delegates
    return [xnnpack_payload.unpack(file.segments[delegate.processed.index]) for delegate in delegates]


def nodes_of(program):
    return [[type(node.kind).__name__ for node in graph.nodes] for graph in graphs_of(program)]


class TiedTable(nn.Module):
    """The lookup stays outside the delegate, with another constant before it."""

    def __init__(self):
        super().__init__()
        self.places, self.table = nn.Embedding(3, 36), nn.Embedding(500, 36)

    def forward(self, ids):
        return F.linear(self.places(ids % 3) + self.table(ids), self.table.weight)


@dataclass(frozen=True)
class Case:
    make: Callable
    shapes: list
    outside: dict = field(default_factory=dict)  # Each operator that is left outside, and a part of the reason.
    smaller: list | None = None  # The axes in which these differ from `shapes` are dynamic.
    dtype: torch.dtype = torch.float32

    def build(self):
        """The model, the inputs of each run, and the options of its export."""
        torch.manual_seed(0)
        model = self.make()
        model = (model if isinstance(model, nn.Module) else Function(model)).eval()
        for norm in model.modules():
            if isinstance(norm, nn.modules.batchnorm._BatchNorm):
                for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                    nn.init.uniform_(tensor, 0.5, 2)
        runs = [tuple(torch.randn(shape).to(self.dtype) for shape in shapes) for shapes in self._all_shapes()]
        return model.to(self.dtype), runs, self._options(runs[0])

    def _all_shapes(self):
        return [self.shapes] if self.smaller is None else [self.shapes, self.smaller, self.shapes]

    def _options(self, example):
        if self.smaller is None:
            return {}
        sizes = torch.export.ShapesCollection()
        for tensor, smaller in zip(example, self.smaller, strict=True):
            axes = [axis for axis, size in enumerate(smaller) if size != tensor.shape[axis]]
            sizes[tensor] = {axis: torch.export.Dim.DYNAMIC(max=2 * tensor.shape[axis]) for axis in axes}
        return {"dynamic_shapes": sizes}


def function(body, *shapes, **options):
    return Case(lambda: body, list(shapes), **options)


def layers(make, shape, **options):
    return Case(lambda: nn.Sequential(*make()), [shape], **options)


class With(nn.Module):
    """Calls body(*modules, *inputs)."""

    def __init__(self, body, *modules):
        super().__init__()
        self.body, self.parts = body, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.body(*self.parts, *inputs)


def _squeeze_and_excite(expand, depthwise, gate, project, x):
    y = F.relu6(depthwise(F.silu(expand(x))))
    return F.hardswish(project(y * torch.sigmoid(gate(y.mean((2, 3), keepdim=True)))) + x)


def _attention(qkv, out, x):
    q, k, v = qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4).unbind(0)
    return x + out(((q @ k.mT / 2).softmax(-1) @ v).transpose(1, 2).flatten(2))


def _convnext(depthwise, linear, x):
    return x + F.gelu(linear(depthwise(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


IMAGES = (2, 4, 9, 7)
CASES = {
    "unary": function(
        lambda x: [f(x) for f in (abs, torch.ceil, torch.floor, torch.neg, torch.exp, torch.sin, torch.cos)], (3, 5)
    ),
    "roots": function(lambda x: [f(x * x + 1) for f in (torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal)], (3, 5)),
    "activations": function(
        lambda x: [f(x * 3) for f in (F.relu, F.relu6, F.gelu, F.hardswish, F.leaky_relu, F.sigmoid, F.tanh, F.silu)],
        (3, 5),
    ),
    "binary": function(
        lambda x, y: [x + y, y - x, x * y, x / (y.abs() + 1), x.maximum(y), x.minimum(y), 1 - x, x**2, y**3],
        (2, 3, 5),
        (3, 1),
    ),
    "shapes": function(
        lambda x: [x.permute(2, 0, 1), x.mT.reshape(-1, 2), x[:, 1:, -3:-1], x[:, -1], F.pad(x, (1, 2, 0, 3), value=7)],
        (2, 3, 5),
    ),
    "concatenation": function(lambda x, y: [torch.cat([x, y, -x] * 4, 1), torch.stack([x, -x])], (2, 3), (2, 1)),
    "one value twice": function(lambda x: [y := x.exp(), y.view(1, -1), x.T.exp().T], (2, 3)),
    "softmax": function(lambda x: [x.softmax(-1), x.softmax(1), x.mean(-1), x.mean(-1, True)], (2, 3, 5)),
    "products": function(
        lambda a, b, c: [a @ b, torch.addmm(c, a[0], b[0]), F.linear(a, b[1].T, c), a[1] @ b[1]],
        (2, 3, 5),
        (2, 5, 4),
        (4,),
    ),
    "linear": layers(lambda: [nn.Linear(5, 33), nn.BatchNorm1d(33), nn.Linear(33, 2, False)], (3, 5)),
    "prelu of rows": layers(lambda: [nn.PReLU(5)], (3, 5)),
    "convolutions": layers(
        lambda: [
            *(nn.Conv2d(4, 18, (3, 2), (2, 1), (1, 2), (1, 2)), nn.BatchNorm2d(18), nn.ReLU()),
            *(nn.Conv2d(18, 6, 3, padding=1, groups=3, bias=False), nn.PReLU(6), nn.BatchNorm2d(6)),
            *(nn.Conv2d(6, 12, 2, groups=6), nn.Conv2d(12, 1, 1), nn.Conv2d(1, 3, 2)),
        ],
        IMAGES,
    ),
    "transposed": layers(
        lambda: [nn.ConvTranspose2d(4, 6, (3, 2), 2, (1, 0), groups=2), nn.ConvTranspose2d(6, 1, 2)],
        IMAGES,
    ),
    "transposed and normalized": layers(lambda: [nn.ConvTranspose2d(4, 6, 2, groups=2), nn.BatchNorm2d(6)], IMAGES),
    "signals": layers(
        lambda: [nn.Conv1d(3, 4, 3, 2, 1), nn.Tanh(), nn.Conv1d(4, 4, 3, groups=4), nn.ConvTranspose1d(4, 2, 3, 2)],
        (2, 3, 17),
    ),
    "pooling": function(
        lambda x: [
            *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.max_pool2d(x, 3, 1, 1, 2)),
            *(F.avg_pool2d(x, (2, 3)), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)),
            *(F.adaptive_avg_pool2d(x, 1), x.mean((-1, -2))),
        ],
        IMAGES,
    ),
    "resizing": function(
        lambda x: [F.interpolate(x, (4, 13), mode="bilinear", align_corners=corners) for corners in (False, True)],
        IMAGES,
    ),
    "inverted residual": Case(
        lambda: With(
            _squeeze_and_excite,
            *(nn.Conv2d(4, 8, 1), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 4, 1)),
        ),
        [IMAGES],
    ),
    "attention": Case(lambda: With(_attention, nn.Linear(8, 24), nn.Linear(8, 8)), [(2, 5, 8)]),
    "convnext": Case(lambda: With(_convnext, nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Linear(4, 4)), [IMAGES]),
    "float16": layers(
        lambda: [nn.Conv2d(4, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(18, 4), nn.Sigmoid()],
        IMAGES,
        dtype=torch.float16,
    ),
    "dynamic images": layers(
        lambda: [
            nn.Conv2d(4, 6, 3, padding=1),
            nn.MaxPool2d(2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(6, 2),
        ],
        (3, 4, 12, 10),
        smaller=[(1, 4, 7, 6)],
    ),
    "dynamic rows": layers(lambda: [nn.Linear(5, 8), nn.GELU(), nn.Linear(8, 3)], (3, 4, 5), smaller=[(2, 1, 5)]),
    "no operator": function(lambda x: x.exp().cumsum(0).neg(), (4, 3), outside={"cumsum": "no such operator"}),
    "integers": function(lambda x: (x * 4).long() + 1, (4,), outside={"_to_copy": "no such", "add": "int64[4]"}),
    "tanh gelu": function(lambda x: F.gelu(x, approximate="tanh"), (9,), outside={"gelu": "only the exact GELU"}),
    "alpha": function(lambda x: torch.add(x, -x.abs(), alpha=2), (4,), outside={"add": "no alpha"}),
    "no axes": function(lambda x: x * 2, (), outside={"mul": "1 to 6 axes"}),
    "step": function(lambda x: x[::2], (5,), outside={"slice": "no step"}),
    "indices": function(
        lambda x: F.max_pool2d(x, 2, return_indices=True), IMAGES, outside={"max_pool2d_with_indices": "no indices"}
    ),
    "inexact scale": function(
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        IMAGES,
        outside={"upsample_bilinear2d": "not the scale_factor"},
    ),
    "two dynamic sizes": function(
        lambda x: x.exp().unflatten(-1, (2, 3)).neg(),
        (3, 4, 6),
        smaller=[(2, 2, 6)],
        outside={"sym_size": "no such", "view": "at most one dynamic size"},
    ),
}

# Those with enough weights to quantize.
QUANTIZED = {
    **{name: CASES[name] for name in ["convolutions", "signals", "inverted residual", "attention", "dynamic images"]},
    "wide rows": layers(
        lambda: [nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 40, False), nn.Hardtanh(-0.1, 0.2), nn.Linear(40, 7)],
        (3, 4, 64),
        smaller=[(1, 4, 64)],
    ),
}


def rounding_share(case):
    """ExecuTorch sums float16 in float16."""
    return 5e-3 if case.dtype is torch.float16 else 1e-5
