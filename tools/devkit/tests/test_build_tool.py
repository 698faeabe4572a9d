import pytest

from rushlight.tools.devkit import bazel, buck2
from rushlight.tools.devkit.build_tool import choose_tool
from rushlight.tools.devkit.host import DevError


@pytest.fixture
def without_buck2(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("RUSHLIGHT_BUILD_TOOL", "RUSHLIGHT_REMOTE_CACHE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def with_buck2(without_buck2, tmp_path):
    (tmp_path / "buck2").touch(0o755)


def test_bazel_is_the_default_where_buck2_is_absent(without_buck2, capsys):
    assert choose_tool() is bazel
    assert choose_tool(bazel_only="a variant") is bazel
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("chosen", "tool"), [("", buck2), ("buck2", buck2), ("bazel", bazel)])
def test_buck2_is_the_default_where_it_is_present(with_buck2, monkeypatch, chosen, tool):
    monkeypatch.setenv("RUSHLIGHT_BUILD_TOOL", chosen)
    assert choose_tool() is tool


def test_what_only_bazel_has_still_works_and_says_so(with_buck2, monkeypatch, capsys):
    assert choose_tool(bazel_only="a variant") is bazel
    assert choose_tool(options=["--runs_per_test=2"]) is bazel
    monkeypatch.setenv("RUSHLIGHT_REMOTE_CACHE", "grpc://127.0.0.1:1")
    assert choose_tool() is bazel
    reasons = [line.partition("using Bazel, for ")[2] for line in capsys.readouterr().err.splitlines()]
    assert reasons == ["a variant", "--runs_per_test=2", "RUSHLIGHT_REMOTE_CACHE"]


def test_options_go_to_the_tool_that_the_user_chose(with_buck2, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_BUILD_TOOL", "buck2")
    assert choose_tool(options=["--num-threads=1"]) is buck2


@pytest.mark.parametrize(("chosen", "message"), [("buck2", "not on the PATH"), ("make", "bazel or buck2, not 'make'")])
def test_a_tool_that_cannot_be_had_is_refused(without_buck2, monkeypatch, chosen, message):
    monkeypatch.setenv("RUSHLIGHT_BUILD_TOOL", chosen)
    with pytest.raises(DevError, match=message):
        choose_tool()
