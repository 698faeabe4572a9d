from pathlib import Path

import pytest

from rushlight.tools.devkit import host


def test_an_install_is_repeated_only_when_its_recipe_changes_or_it_was_interrupted(tmp_path):
    folder = tmp_path / "tool"
    installs = []

    def install():
        folder.mkdir(exist_ok=True)
        installs.append(None)

    def interrupt():
        raise KeyboardInterrupt

    for recipe in ("one", "one", "two", "two"):
        host.install_once(folder, recipe, install)
    assert len(installs) == 2

    with pytest.raises(KeyboardInterrupt):
        host.install_once(folder, "three", interrupt)
    host.install_once(folder, "two", install)
    assert len(installs) == 3


def test_source_files_leave_out_links_outputs_and_environments(tmp_path, monkeypatch):
    for name in ("a/BUCK", "a/build/b.py", "build/c.py", ".git/d", "env/pyvenv.cfg", "a/__pycache__/e.pyc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/BUILD.bazel").symlink_to("BUCK")
    (tmp_path / "link").symlink_to("a")
    monkeypatch.setattr(host, "ROOT", tmp_path)
    assert host.source_files() == [Path("a/BUCK"), Path("a/build/b.py")]
