from pathlib import Path

import pytest

from rushlight.tools.devkit import affected, bazel


@pytest.mark.parametrize(
    ("file", "patterns"),
    [
        ("a/data/x y.bin", {"//a:data/x y.bin"}),
        ("top.py", {"//:top.py"}),
        ("docs/unread.md", set()),
        ("a/BUCK", {"//a:*"}),
        ("a/data/deleted.py", {"//a:*"}),
        ("deleted/BUCK", {"//..."}),
        ("tools/rules/flags.json", {"//..."}),
    ],
)
def test_where_a_change_enters_the_graph(tmp_path, monkeypatch, file, patterns):
    for name in ("BUCK", "top.py", "a/BUCK", "a/data/x y.bin", "docs/unread.md", "tools/rules/flags.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for module in (affected, bazel):
        monkeypatch.setattr(module, "ROOT", tmp_path)
    assert affected.starting_points([Path(file)], inputs={"//:top.py", "//a:data/x y.bin"}) == patterns
