"""Writes the hand-made programs that C++ tests load, and that the fuzzer starts from, into a folder."""

import sys
from pathlib import Path

import numpy as np

from rushlight.runtime.tests.programs import Builder, accumulator, doubler, identity, spinner
from rushlight.schema import metadata


def custom():
    """myapp::scale(x, 2.0)."""
    b = Builder()
    return b.output(b.call("myapp::scale.out", b.input(b.tensor(3)), 2.0, b.tensor(3)))


def custom_strided():
    """myapp::scale(x.T, 2.0) for up to 4 rows of 2, into column-major memory."""
    b = Builder()
    x = b.input(b.tensor(4, 2, dynamic=True))
    b.record.ranges.append(metadata.SizeRange(0, 0, 1, 4))
    turned = b.call("aten::permute", x, [1, 0], b.tensor(2, 4, arena=None, dynamic=True))
    return b.output(b.call("myapp::scale.out", turned, 2.0, b.tensor(2, 4, dynamic=True, order=[1, 0])))


def changer():
    """x += an external weight, for x of an even length up to 4. Returns values of the other kinds."""
    b = Builder()
    x = b.input(b.tensor(4, dynamic=True), "x")
    b.record.ranges.append(metadata.SizeRange(0, 0, 1, 4))
    op, step = metadata.GuardOp, metadata.GuardStep
    even = [step(op.INPUT_SIZE, 0, 0), step(op.CONSTANT, 2), step(op.MOD), step(op.NOT)]
    b.record.guards.append(metadata.Guard("len(x) % 2 == 0", even))
    b.record.changed_inputs.append(0)
    b.record.result_names += ["count", "share", "flag", "text", "nothing"]
    b.metadata.entries.append(metadata.Entry("labels", "cat,dog"))
    return b.output(b.add(x, b.constant(np.float32([10]), "w"), b.tensor(4, dynamic=True)), 3, 0.5, True, "text", None)


def increaser():
    """x += y."""
    b = Builder()
    x, y = b.input(b.tensor(2), "x"), b.input(b.tensor(2), "y")
    b.record.changed_inputs.append(0)
    return b.output(b.add(x, y, b.tensor(2)))


def huge_arena():
    """In 32 bits, its size would wrap to just what the tensors need."""
    b = doubler(2)
    b.plan.non_const_buffer_sizes[1] += 2**32
    return b


def huge_tensor():
    """In 32 bits, its size would wrap to nothing."""
    b = identity(2**15, 2**15, arena=None, dynamic=True)
    b.record.ranges += [metadata.SizeRange(0, axis, 1, 2**15) for axis in (0, 1)]
    return b


PROGRAMS = [accumulator, changer, increaser, custom, custom_strided, spinner]

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for write in [*PROGRAMS, huge_arena, huge_tensor]:
        (folder / f"{write.__name__}.pte").write_bytes(write().build())
    (folder / "changer.ptd").write_bytes(changer().build_data())
