from pathlib import Path

import pytest

from rushlight.tools.devkit import affected, host

GRAPH = {
    "//:top": {"top.py"},
    "//a:data": {"a/data/x y.bin"},
    "//a:test": {"//a:data", "//:top"},
    "//ab:other": set(),
    "//b:test": {"//a:test", "//ab:other"},
}


@pytest.mark.parametrize(
    ("file", "targets"),
    [
        ("a/data/x y.bin", {"//a:data", "//a:test", "//b:test"}),
        ("top.py", {"//:top", "//a:test", "//b:test"}),
        ("docs/unread.md", set()),
        ("a/BUCK", {"//a:data", "//a:test", "//b:test"}),
        ("a/data/deleted.py", {"//a:data", "//a:test", "//b:test"}),
        ("deleted/BUCK", set(GRAPH)),
        ("tools/rules/flags.json", set(GRAPH)),
    ],
)
def test_what_a_change_reaches(tmp_path, monkeypatch, file, targets):
    for name in ("BUCK", "top.py", "a/BUCK", "a/data/x y.bin", "docs/unread.md", "tools/rules/flags.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for module in (affected, host):
        monkeypatch.setattr(module, "ROOT", tmp_path)
    assert affected.reached_by([Path(file)], GRAPH) == targets
