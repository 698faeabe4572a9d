"""The arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rushlight.sdk import units


def _parsed(parse: Callable[[str], object], metavar: str, help: str) -> Any:
    def parser(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return Option(parser=parser, metavar=metavar, help=help)


def _parse_seconds(text: str) -> float:
    return units.parse_milliseconds(text) / 1000


Program = Annotated[Path, Argument(metavar="MODEL", help="A .pte or .bpte file.")]
Inputs = Annotated[
    list[Path] | None,
    Argument(metavar="INPUTS", help="A .npy file for each input, or one .npz. Made up if there are none."),
]
# typer takes no dict, even with a parser.
Sizes = Annotated[Any, _parsed(units.parse_axes, "AXIS=N,...", "Sizes for made-up inputs, in place of upper bounds.")]
MaxSizes = Annotated[
    Any,
    _parsed(units.parse_max_sizes, "[INPUT.]AXIS=N,...", "Let these axes of one or every input vary up to a bound."),
]
Method = Annotated[str | None, Option(metavar="NAME", help="The method to use, if it is not forward.")]
Data = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A .ptd file of weights, if not MODEL.ptd. May be repeated.")
]
Threads = Annotated[int | None, Option(min=1, max=4096, metavar="N", help="The most threads to use.")]
Runs = Annotated[int | None, Option(min=1, metavar="N", help="How often to run. By default, for about a second.")]
Json = Annotated[bool, Option("--json", help="Print the whole report as JSON.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a self-contained web page with charts.")]
Top = Annotated[int, Option(min=0, metavar="N", help="The rows to show of each table; 0 for all.")]

MaxSize = Annotated[int | None, _parsed(units.parse_bytes, "SIZE", "Fail if the file is larger, as in 12MB.")]
MaxPlanned = Annotated[int | None, _parsed(units.parse_bytes, "SIZE", "Fail if the planned memory is larger.")]
MaxPeak = Annotated[int | None, _parsed(units.parse_bytes, "SIZE", "Fail if the model's peak memory is larger.")]
MaxLatency = Annotated[
    float | None, _parsed(units.parse_milliseconds, "TIME", "Fail if the median run takes longer, as in 5ms.")
]
MaxError = Annotated[
    float | None,
    _parsed(units.parse_ratio, "RATIO", "Fail if an output is off by more, relative to its largest value, as in 1e-4."),
]
Timeout = Annotated[float | None, _parsed(_parse_seconds, "TIME", "Stop a run after this long, as in 10s.")]

TaskFile = Annotated[Path, Argument(metavar="MODEL", help="A .pte file that `rushlight export NAME` made.")]
TextFile = Annotated[Path, Argument(metavar="FILE", help="A text on each line, or - for the standard input.")]
Weights = Annotated[list[Path] | None, Option(metavar="FILE", help="A .ptd file of weights. May be repeated.")]
PromptName = Annotated[str | None, Option(metavar="NAME", help="One of the model's prompts, such as query.")]
Prompt = Annotated[str | None, Option(metavar="TEXT", help="A prompt of your own, to go before each text.")]
Truncate = Annotated[bool, Option(help="Cut a text that is too long for the model, or else fail.")]
