"""Embeds a column of a Parquet data set, on a Ray cluster. Only this machine needs the model's file.

python embed.py embed.pte texts/ vectors/ --workers 8
"""

import argparse
from pathlib import Path
from typing import Any

import ray

from rushlight import tasks


class Embed:
    """Each worker makes one, and calls it for each of its batches."""

    def __init__(self, task: "ray.ObjectRef[tasks.Task]", column: str) -> None:
        self.task, self.column = ray.get(task), column

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {"embedding": self.task.embed(batch[self.column].tolist())}


def embed(model: Path, source: str, target: str, column: str, workers: int, worker: type[Embed] = Embed) -> None:
    # With no `threads`, each worker takes as many as Ray has given it CPUs.
    task = ray.put(tasks.load(model))
    vectors = ray.data.read_parquet(source).map_batches(
        worker,
        fn_constructor_args=(task, column),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=1,
        batch_size=256,
    )
    vectors.write_parquet(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="the .pte file of an embedding model")
    parser.add_argument("source", help="Parquet files, in a place that every node can read")
    parser.add_argument("target", help="a folder that every node can write")
    parser.add_argument("--column", default="text")
    parser.add_argument("--workers", type=int, default=1, help="leave some CPUs for reading and writing")
    embed(**vars(parser.parse_args()))
