"""A training file written by hand, whose gradient is its input."""

import numpy as np

from rushlight.runtime.tests.programs import Builder


def stepper(
    size=3,
    names=("w",),
    positions=(1, 2),
    increment=1,
    outputs=lambda b, loss, gradient, weight: [loss, gradient, weight],
):
    """`forward(loss, gradient)` returns those two, and counts its runs in a buffer that has no name."""
    b = Builder(record=False)
    weight, count = b.state(np.ones(size, np.float32)), b.state(np.zeros(1, np.float32))
    inputs = [b.input(b.tensor()), b.input(b.tensor(size))]
    loss, gradient = (b.call("aten::clone.out", x, None, b.tensor(*b[x].sizes)) for x in inputs)
    b.call("aten::copy_", count, b.add(count, b.constant(np.float32([increment])), b.tensor(1)), False)
    b.output(*outputs(b, loss, gradient, weight))
    for fact, values in {"fqn": names, "gradients_index": positions[:1], "parameters_index": positions[1:]}.items():
        b.begin(f"__et_training_{fact}_forward")
        b.output(*values)
    return b.build()


def step(trainer, gradient, loss=0):
    return trainer.step(np.array(loss, np.float32), np.array(gradient, np.float32))
