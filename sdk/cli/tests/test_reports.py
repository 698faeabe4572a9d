"""What the reports find in models with planted faults."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from rushlight.schema import codec, etdump
from rushlight.sdk.inspector import Inspector

PLANTED, PORTABLE, DRIFTED, TEXT, BUNDLE, DUMP, DEBUG_BUFFER = (
    Path(os.environ[name]).absolute()
    for name in ("PLANTED", "PORTABLE", "DRIFTED", "TEXT", "BUNDLE", "DUMP", "DEBUG_BUFFER")
)


def by_module(rows):
    return {row["module"]: row for row in rows}


@pytest.mark.parametrize("program", [PLANTED, PORTABLE], ids=["native", "portable"])
def test_size_names_the_oversized_module(cli, program):
    modules = cli.json("size", program)["modules"]
    assert (modules[0]["module"], modules[0]["bytes"]) == ("head.wide", 4 * (256 * 1024 + 1024))
    assert by_module(modules)["head"]["total_bytes"] == modules[0]["bytes"] + by_module(modules)["head.out"]["bytes"]
    first_row = cli("size", program).out.split("By module")[1].splitlines()[3].split()
    assert first_row[:4] == ["head.wide", "Linear", "1.05", "MB"]
    assert "models.py:" in first_row[-1]


@pytest.mark.parametrize("program", [PLANTED, PORTABLE], ids=["native", "portable"])
def test_profile_counts_each_modules_arithmetic(cli, program):
    report = cli.json("profile", program, "--runs", 3)
    modules = by_module(report["modules"])
    assert modules["blocks.1.conv"]["flops"] == 2 * 32 * 32 * 16 * 16 * 7 * 7
    assert modules["head.wide"]["flops"] == 2 * 256 * 1024
    assert modules["blocks.1.conv"]["source"] == "models.py:18"
    assert sum(row["share"] for row in report["modules"]) == pytest.approx(1)


def test_flops_follow_the_sizes_of_dynamic_inputs(cli):
    for options, tokens in [([], 4 * 16), (["--sizes", "0=2,1=5"], 10)]:
        report = cli.json("profile", TEXT, "--runs", 1, *options)
        assert sum(row["flops"] for row in report["modules"]) == 2 * tokens * 8 * 32
    assert "at most [4, 16]" in cli.error("profile", TEXT, "--sizes", "1=17")
    assert "axis 0 does not vary" in cli.error("bench", PLANTED, "--sizes", "0=2")


def test_a_recorded_dump_has_each_modules_tensors():
    values = Inspector(DUMP, PORTABLE, debug_buffer=DEBUG_BUFFER).values()
    [summed, activated] = [row["value"] for row in values if row["module"] == "blocks.2"][-2:]
    np.testing.assert_array_equal(activated, np.maximum(summed, 0))
    assert activated.shape == (1, 16, 32, 32)


@pytest.fixture
def slow_dump(cli):
    """The recorded run, with 1 µs for each instruction and 7 ms for those of head.out."""
    dump = codec.decode(etdump.ETDump, DUMP.read_bytes()[4:], etdump.IDENTIFIER)
    ends, now = {}, 0
    for row in Inspector(DUMP, PORTABLE).by_instruction():
        slow = row["module"] == "head.out" and "mm" in row["operator"]
        ends[row["instruction"]] = (now, now := now + (7_000_000 if slow else 1000))
    for event in filter(None, (event.profile_event for event in dump.run_data[0].events)):
        event.start_time, event.end_time = ends[event.instruction_id] if event.chain_index == 0 else (0, now)
    Path("slow.etdp").write_bytes(codec.encode(dump, etdump.IDENTIFIER))
    return "slow.etdp"


def test_a_latency_budget_names_the_slow_module(cli, slow_dump):
    profile = ["profile", PORTABLE, "--from", slow_dump, "--max-latency"]
    assert cli.json(*profile, "0.01 s")["modules"][0]["module"] == "head.out"
    assert "over the limit of 5.00 ms. Largest: head.out 7.00 ms" in cli.error(*profile, "5ms")


def test_perfetto_spans_nest(cli, slow_dump):
    cli("profile", PORTABLE, "--from", slow_dump, "--perfetto", "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    spans = {event["name"]: (event["ts"], event["ts"] + event["dur"]) for event in events}
    assert spans["blocks"] == (spans["blocks.0"][0], spans["blocks.2"][1])
    assert spans["head.out"][0] <= spans["aten::addmm.out"][0] < spans["aten::addmm.out"][1] <= spans["head.out"][1]


@pytest.mark.parametrize("reference", [PLANTED, PORTABLE], ids=["alike", "unfused"])
def test_compare_finds_where_error_starts(cli, reference):
    report = cli.json("compare", reference, DRIFTED, "--runs", 1)
    assert report["first_growth"]["module"] == "blocks.1.conv"
    assert by_module(report["modules"])["blocks.0.conv"]["error"] < 1e-5 < report["error"]
    error = cli.error("compare", reference, DRIFTED, "--runs", 1, "--max-error", "1e-5")
    assert "Largest: blocks.1.conv" in error


@pytest.mark.parametrize("pair", [(PORTABLE, PLANTED), (PLANTED, PORTABLE)], ids=["fused", "unfused"])
def test_fusion_is_not_taken_for_error(cli, pair):
    report = cli.json("compare", *pair, "--runs", 1, "--max-error", "0.001%")
    assert report["first_growth"] is None
    assert {"stem", "blocks.1.conv", "blocks.1", "head.wide"} <= {row["module"] for row in report["error_path"]}
    assert report["b"]["bytes"] == pair[1].stat().st_size
    sizes = [sum(row["bytes"] for row in cli.json("size", program)["modules"]) for program in pair]
    assert sum(row["bytes_change"] for row in report["modules"]) == sizes[1] - sizes[0]


def test_compare_says_which_program_refused_the_inputs(cli):
    assert cli.error("compare", PLANTED, TEXT).startswith(f"{TEXT}: forward: expected 2 inputs, got 1")


@pytest.mark.parametrize("command", [["size"], ["inspect"], ["profile", "--runs=1"], ["bench", "--runs=1"]], ids=str)
def test_the_size_budget_is_exact(cli, command):
    size = PLANTED.stat().st_size
    assert cli.json(*command, PLANTED, "--max-size", size)["budgets"][0]["passed"]
    assert not cli.json(*command, PLANTED, "--max-size", size - 1, status=1)["budgets"][0]["passed"]
    assert "limit of 1.05 MB. Largest: head.wide 1.05 MB" in cli.error(*command, PLANTED, "--max-size", "1 MiB")


def test_memory_and_bench_budgets(cli):
    assert "65.5 kB" in cli.error("size", PLANTED, "--max-memory", "10kB").split("Largest")[1]
    assert "head.wide (weights) 1.05 MB" in cli.error("bench", PLANTED, "--runs", 1, "--max-memory", "1kB")
    assert "Largest: " in cli.error("bench", PLANTED, "--runs", 1, "--max-latency", "1ns")
    report = cli.json("bench", PLANTED, "--runs", 5, "--max-memory", "1GB", "--max-latency", "1min")
    assert [budget["passed"] for budget in report["budgets"]] == [True, True]
    assert list(report["latency_ms"].values()) == sorted(report["latency_ms"].values())
    assert report["load_ms"] < report["first_result_ms"]


@pytest.mark.parametrize(
    ("command", "title"),
    [
        (["size", PLANTED], "planted.pte"),
        (["profile", PLANTED, "--runs=1"], "planted.pte"),
        (["compare", PLANTED, DRIFTED, "--runs=1"], "planted.pte → drifted.pte"),
        (["compare", PLANTED, PLANTED, "--runs=1"], "planted.pte (A) → planted.pte (B)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_page_names_no_folder(cli, command, title):
    cli(*command, "--html", "report.html")
    page = Path("report.html").read_text()
    assert f"<h1>{title}</h1>" in page
    assert str(PLANTED.parent) not in page


def test_a_narrow_terminal_drops_columns_before_it_wraps_names(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "52")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = re.sub(r"\x1b\[[\d;]*m", "", cli("size", PLANTED).out).split("By module")[1].splitlines()
    assert lines[1].split() == ["Module", "Size", "Share", "Source"]
    assert max(map(len, lines)) <= 52


def test_inspect_shows_names_and_ranges(cli):
    text = cli("inspect", TEXT).out
    assert "ids: int64[1..4, 1..16]" in text
    assert "hidden: float32[4, 16, 32] at most" in text


@pytest.mark.parametrize("command", ["inspect", "size", "profile"])
def test_names_stay_text_in_the_terminal(cli, command):
    text = cli(command, TEXT, *["--runs=1"] * (command == "profile")).out
    assert r"</script><img src=x onerror=alert(1)>[bold]:smile:\x1b[2J" in text
    assert "\x1b" not in text + cli.error("size", TEXT, "--max-size", 1)
