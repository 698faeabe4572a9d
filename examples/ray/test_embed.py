"""The example on two nodes, one of whose workers is killed."""

import importlib.util
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from rushlight import tasks
from rushlight.tasks.tests import tiny_tasks

ROWS, FILES = 4000, 16


@pytest.fixture
def ray(monkeypatch):
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        # Without this file Ray asks the clouds' metadata addresses where it runs, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # Or it would still report that they are off.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray to loopback.
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        import ray  # It reads some of those now.
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=2, node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
            ray.init(cluster.address, _node_ip_address="127.0.0.1")
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_every_row_comes_once_though_a_worker_dies(ray, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    spec = importlib.util.spec_from_file_location("embed", Path(__file__).with_name("embed.py"))
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    model, source, target = tmp_path / "embed.pte", tmp_path / "some texts", tmp_path / "vectors"
    tasks.export(tiny_tasks.embedder(tmp_path / "model")).save(model)
    texts = [f"row {row} " + "and more " * (row % 7) for row in range(ROWS)]
    expected = tasks.load(model).embed(texts)
    source.mkdir()
    for index, rows in enumerate(np.array_split(np.arange(ROWS), FILES)):
        pq.write_table(pa.table({"row": rows, "text": [texts[row] for row in rows]}), source / f"{index}.parquet")
    victim = tmp_path / "victim"

    class Watched(example.Embed):
        """The one that first meets the middle row computes its batch, gives its process id, and waits for its death."""

        def __call__(self, batch):
            model.unlink(missing_ok=True)
            assert os.environ["OMP_NUM_THREADS"] == "1"
            result = super().__call__(batch)
            if ROWS // 2 in batch["row"] and not victim.is_symlink():
                victim.symlink_to(str(os.getpid()))
                time.sleep(600)
            return result | {"pid": np.full(len(batch["row"]), os.getpid())}

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(example.embed, model, str(source), str(target), "text", 2, Watched)
        while not (victim.is_symlink() or job.done()):
            time.sleep(0.05)
        if not job.done():
            os.kill(int(victim.readlink().name), signal.SIGKILL)
        job.result()

    found = pq.read_table(target).sort_by("row").to_pydict()
    assert (found["row"], found["text"]) == (list(range(ROWS)), texts)
    assert found["pid"][ROWS // 2] != int(victim.readlink().name)
    np.testing.assert_allclose(found["embedding"], expected, atol=1e-6)
