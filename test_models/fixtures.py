"""How each fixture is exported. The BUCK file lists the same names."""

from dataclasses import dataclass, field
from typing import Any

import torch

from rushlight.exir import Program
from rushlight.exir.backends.choice import Backend, choose_target
from rushlight.exir.capture.tracing import capture
from rushlight.exir.emitter.assemble import assemble
from rushlight.exir.emitter.program import Layout
from rushlight.exir.lowering import lower_methods
from rushlight.test_models import models
from rushlight.test_models.stub_backend import StubPartitioner


@dataclass(frozen=True)
class Fixture:
    model: type
    methods: tuple[str, ...] = ("forward",)
    dynamic_shapes: Any = None
    trains: bool = False
    backend: Backend = "portable"
    layout: Layout = field(default_factory=Layout)

    def build(self) -> tuple[Any, tuple[Any, ...]]:
        """The seeded model, and its examples."""
        torch.manual_seed(0)
        model = self.model()
        return model, model.examples()

    def export(self) -> Program:
        model, examples = self.build()
        entries = {name: model if name == "forward" else getattr(model, name) for name in self.methods}
        graphs = {
            name: capture(entry, examples, dynamic_shapes=self.dynamic_shapes, trains=self.trains)
            for name, entry in entries.items()
        }
        # With no table of our own kernels, fixtures depend on no C++.
        target = choose_target(self.backend, operators=None)
        return assemble(lower_methods(graphs, target), strip=True, entries=None, layout=self.layout)[0]


FIXTURES = {
    "ModuleAdd.pte": Fixture(models.ModuleAdd),
    "ModuleAddHalf.pte": Fixture(models.ModuleAddHalf),
    "ModuleAddMul.pte": Fixture(models.ModuleAddMul, backend=StubPartitioner()),
    "ModuleAddMul-nosegments.pte": Fixture(
        models.ModuleAddMul, backend=StubPartitioner(), layout=Layout(inline_delegates=True)
    ),
    "ModuleAddMul-nosegments-da1024.pte": Fixture(
        models.ModuleAddMul, backend=StubPartitioner(), layout=Layout(inline_delegates=True, delegate_alignment=1024)
    ),
    "ModuleBasic.pte": Fixture(models.ModuleBasic),
    "ModuleDynamicCatUnallocatedIO.pte": Fixture(
        models.ModuleDynamicCat, dynamic_shapes=({0: torch.export.Dim("rows", max=3)},), layout=Layout(plans_io=False)
    ),
    "ModuleIndex.pte": Fixture(models.ModuleIndex),
    "ModuleLinear.pte": Fixture(models.ModuleLinear),
    "ModuleLinear-no-constant-segment.pte": Fixture(models.ModuleLinear, layout=Layout(inline_constants=True)),
    "ModuleMultipleEntry.pte": Fixture(models.ModuleMultipleEntry, methods=("forward", "forward2")),
    "ModuleSimpleTrain.pte": Fixture(models.ModuleSimpleTrain, trains=True),
}
