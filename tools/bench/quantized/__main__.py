"""Races rushlight's quantized models against float32 and against the peers' int8, and measures what they lose."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from ..avx2 import Hold, hide_all_after_avx2
from ..engines import ENGINES, OURS, TITLES, Engine
from ..inference import Result, race_files, with_baseline
from ..machine import describe, features
from ..models import CALL_COST_MODEL, MODELS, MORE_MODELS
from ..options import Parser, positive
from ..prepare import write_files
from ..publish import publish, save_chart
from ..report import figures_table
from ..worker import in_new_process
from . import report
from .judge import answers_for, judge
from .variants import FLOAT32, MODES, suited_modes, variants

_SIX = [model for model in MODELS if model != CALL_COST_MODEL]
# The figures under --avx2 and --batch are published here.
_OTHER_PAGE = Path("docs/benchmarks.md")


def _parse() -> argparse.Namespace:
    parser = Parser("quantized", __doc__, Path("docs/quantization.md"))
    parser.add_models([*_SIX, *MORE_MODELS], _SIX)
    parser.add_threads()
    parser.add_rivals()
    add = parser.add_argument
    add("--modes", nargs="+", choices=MODES, default=MODES, help="race only these, on the models that they suit")
    add("--unsuited", action="store_true", help="race each mode on every model, whether or not it suits it")
    add("--float-peers", action="store_true", help="also race the peers in float32")
    add("--batch", type=positive, default=1, help="above 1, only rushlight races (default: %(default)s)")
    add("--avx2", action="store_true", help="hold every engine to AVX2 without VNNI")
    add("--export-only", action="store_true", help="export and judge the files, which needs no idle machine, and stop")
    add("--cpuid-mask", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse()
    if options.publish and (options.against or options.export_only or (options.avx2 and options.batch > 1)):
        parser.error("--publish can't go with --against, with --export-only, or with both --avx2 and --batch")
    if options.float_peers and options.batch > 1:
        parser.error("--float-peers can't go with --batch")
    if options.avx2 and "avx2" not in features():
        parser.error("--avx2 needs a processor that has it")
    return options


def _engines(model: str, options: argparse.Namespace, makers: list[str], hold: Hold | None) -> dict[str, Engine]:
    modes = [mode for mode in MODES if mode in options.modes and (options.unsuited or mode in suited_modes(model))]
    found = variants(model, modes, {"avx2"} if hold else features(), options.batch)
    found |= {f"{name} float32": ENGINES[name] for name in makers if options.float_peers and name != OURS}
    chosen = {name: replace(engine, hold=hold) for name, engine in found.items() if engine.maker in makers}
    return with_baseline(chosen, options.against)


def _machine(options: argparse.Namespace, makers: list[str]) -> str:
    notes = [describe(makers if options.batch == 1 else [])]
    if options.avx2:
        notes.append("Every engine was held to AVX2 without VNNI.")
    notes += [f"{TITLES[name]} can't be held here, and is left out." for name in options.engines if name not in makers]
    return " ".join(notes)


def main() -> None:
    options, hold = _parse(), None
    if options.avx2:
        hold = Hold(options.cpuid_mask if in_new_process(hide_all_after_avx2, options.cpuid_mask) else None)
        if options.against and not hold.mask:
            sys.exit("this machine can't hold another version of rushlight to AVX2")
    makers = [name for name in dict.fromkeys([OURS, *options.engines]) if not hold or hold.reaches(name)]

    results: list[Result] = []
    errors = {}
    for model in options.models:
        print(f"exporting and judging {model}", file=sys.stderr)
        engines, folder = _engines(model, options, makers, hold), options.cache / model
        write_files(model, engines.values(), folder)
        answers = answers_for(model, folder)
        errors[model] = judge(
            {name: engines[name] for name in engines if name != FLOAT32}, folder, answers, options.batch
        )
        if not options.export_only:
            pairs = report.pairs(model, list(engines))
            results += race_files(model, engines, options, answers.sample(options.batch), pairs)
    if options.export_only:
        print(report.error_table(errors))
        return

    machine, speeds = _machine(options, makers), report.speed_table(results, errors)
    contests = report.contests(results, errors)
    print(machine, figures_table(results), speeds, *contests, sep="\n\n")
    if not options.publish:
        return
    if options.avx2:
        publish(_OTHER_PAGE, *contests, report.mode_table(results), machine, option="--avx2")
    elif options.batch > 1:
        publish(_OTHER_PAGE, report.mode_table(results), machine, option=f"--batch {options.batch}")
    else:
        chart = save_chart(report.chart(results, errors), options.publish, "Speed against error for each mode")
        publish(options.publish, *contests, chart, speeds, machine)


if __name__ == "__main__":
    main()
