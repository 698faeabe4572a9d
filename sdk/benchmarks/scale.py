"""The SDK's own time and memory, on a 1 GB program and a dump of a million events."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import rushlight
from rushlight.runtime import Trace, files
from rushlight.schema import container
from rushlight.schema import program as p

_LONG = 500  # instructions
_COMMAND = "import sys; from rushlight.sdk.cli import main; sys.exit(main())"


def write_products(path: Path, count: int, width: int, rows: int) -> None:
    """A chain of `count` matrix products, each with a weight of its own."""

    def activation(number: int) -> p.Tensor:
        place = p.AllocationDetails(1, number % 2 * 4 * rows * width)
        return p.Tensor(p.ScalarType.FLOAT, sizes=[rows, width], dim_order=[0, 1], allocation_info=place)

    weights = [p.Tensor(p.ScalarType.FLOAT, 0, [width, width], [0, 1], data_buffer_idx=n + 1) for n in range(count)]
    calls = [p.Instruction(p.KernelCall(0, [n, count + 1 + n, n + 1, n + 1])) for n in range(count)]
    plan = p.ExecutionPlan(
        "forward",
        values=[p.EValue(tensor) for tensor in (*map(activation, range(count + 1)), *weights)],
        inputs=[0],
        outputs=[count],
        chains=[p.Chain(instructions=calls)],
        operators=[p.Operator("aten::mm", "out")],
        non_const_buffer_sizes=[0, 8 * rows * width],
    )
    offsets = p.SubsegmentOffsets(0, [0, *range(0, count * 4 * width**2, 4 * width**2)])
    random = np.random.default_rng(0)
    segment = [random.random((width, width), np.float32) / width for _ in range(count)]
    files.write((path, container.pack_program(p.Program(0, [plan], constant_segment=offsets), [segment])))


def write_files(folder: Path) -> None:
    write_products(folder / "large.pte", count=64, width=2048, rows=64)
    write_products(folder / "long.pte", count=_LONG, width=4, rows=1)
    module, trace = rushlight.load(folder / "long.pte"), Trace()
    for _ in range(1000):  # each kernel call is two events
        module.run("forward", [np.ones((1, 4), np.float32)], trace=trace)
    (folder / "long.etdp").write_bytes(trace.etdump)


def measure(folder: str, arguments: str) -> None:
    times, busy, peak = [], [], 0
    for _ in range(3):
        start = time.perf_counter()
        command = [sys.executable, *["-S"] * sys.flags.no_site, "-c", _COMMAND, *arguments.split()]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            raise SystemExit(f"rushlight {arguments} failed")
        times.append(time.perf_counter() - start)
        busy.append(usage.ru_utime + usage.ru_stime)
        peak = max(peak, usage.ru_maxrss)
    elapsed, processor = statistics.median(times), statistics.median(busy)
    print(f"{elapsed:6.2f} s {processor:6.2f} s of processor time {peak * 1024 / 1e6:5.0f} MB  rushlight {arguments}")


def measure_tracing(program: Path) -> None:
    module, inputs = rushlight.load(program), [np.ones((1, 4), np.float32)]
    off, on = (
        min(timeit.repeat(partial(module.run, "forward", inputs, trace=trace), number=1, repeat=1000)) / _LONG
        for trace in (None, Trace())
    )
    print(f"a tiny instruction takes {1e9 * off:.0f} ns, and {1e9 * on:.0f} ns with its time traced")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # In another process, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_files, Path(folder)).result()
        for arguments in ("--help", "size large.pte", "inspect large.pte", "profile long.pte --from long.etdp"):
            measure(folder, arguments)
        measure_tracing(Path(folder, "long.pte"))


if __name__ == "__main__":
    main()
