from dataclasses import replace

import pytest

from rushlight.tools.bench import prepare
from rushlight.tools.bench.checkout import source_digest
from rushlight.tools.bench.engines import ENGINES, OURS
from rushlight.tools.bench.prepare import failure_of, fill


@pytest.mark.parametrize(
    ("path", "changes_files", "changes_results"),
    [
        ("exir/lowering.py", True, True),
        ("text/cache.py", True, True),
        ("runtime/kernels/registry.cpp", True, True),
        ("runtime/compute/gemm/gemm.cpp", False, True),
        ("exir/tests/test_export.py", False, False),
    ],
)
def test_a_change_renews_only_what_it_can_reach(tmp_path, path, changes_files, changes_results):
    before, after = tmp_path / "before", tmp_path / "after"
    (after / path).parent.mkdir(parents=True)
    (after / path).write_text("new")
    changes = [source_digest(before, of_results=x) != source_digest(after, of_results=x) for x in (False, True)]
    assert changes == [changes_files, changes_results]


def test_a_folder_is_filled_again_and_from_empty_only_for_a_new_recipe(tmp_path):
    folder, contents = tmp_path / "file", []
    for name, recipe in [("a", "1"), ("b", "1"), ("c", "2")]:
        fill(folder, recipe, (folder / name).touch)
        contents += [path.name for path in folder.glob("[!.]*")]
    assert contents == ["a", "a", "c"]


def test_only_a_peers_failure_to_export_is_kept(tmp_path):
    def refuse(example, path):
        raise NotImplementedError("no recurrent layers")

    peer, ours = (replace(ENGINES[OURS], maker=maker, export=refuse) for maker in ("numpy", OURS))
    with pytest.raises(NotImplementedError):
        prepare._write_files("lstm", [ours], tmp_path)
    assert failure_of(ours, tmp_path) is None
    prepare._write_files("lstm", [peer], tmp_path)
    assert "no recurrent layers" in failure_of(peer, tmp_path).read_text()


def test_a_peers_endless_export_is_a_failure(tmp_path, monkeypatch):
    def spin(example, path):
        while True:
            pass

    monkeypatch.setattr(prepare, "_MOST_EXPORT_SECONDS", 0.01)
    peer = replace(ENGINES[OURS], maker="numpy", export=spin)
    prepare._write_files("lstm", [peer], tmp_path)
    assert "took over 0.01 seconds" in failure_of(peer, tmp_path).read_text()
