"""The command line that the races share."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..devkit.host import DevError
from . import checkout
from .engines import ENGINES
from .rounds import PRECISION, Limits


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, but got {text!r}")
    return int(text)


class Parser(argparse.ArgumentParser):
    def __init__(self, race: str, description: str | None, page: Path) -> None:
        super().__init__(f"tools/dev bench {race}".strip(), description=description)
        self._models: list[str] = []
        self.set_defaults(models=[], against=None)
        help_ = "the least rounds of each race (default: %(default)s)"
        self.add_argument("--rounds", type=positive, default=Limits.least_rounds, help=help_)
        help_ = (
            f"how long a race may go on, until its ratios are known to {100 * PRECISION:.0f}%% (default: %(default)s)"
        )
        self.add_argument("--seconds", type=positive, default=Limits.most_seconds, help=help_)
        self.add_argument("--publish", action="store_const", const=page, help=f"write the figures into {page}")
        self.add_argument("--cache", type=Path, help=argparse.SUPPRESS)

    def add_models(self, models: Iterable[str], default: Sequence[str] = ("all",)) -> None:
        self._models = list(models)
        help_ = f"all, or any of {', '.join(self._models)} (default: {' '.join(default)})"
        self.add_argument("models", nargs="*", default=list(default), help=help_)

    def add_threads(self, default: Sequence[int] = (1, 2)) -> None:
        help_ = f"(default: {' '.join(map(str, default))})"
        self.add_argument("--threads", nargs="+", type=positive, default=default, help=help_)

    def add_rivals(self) -> None:
        help_ = "those that rushlight races (default: all)"
        self.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help=help_)
        help_ = "also race another commit of rushlight, or the checkout in a folder, with files that it exports"
        self.add_argument("--against", metavar="REV", help=help_)

    def parse(self) -> argparse.Namespace:
        """Also gives `limits`, and makes a Checkout of `against`."""
        options = self.parse_args()
        options.models = self._models if options.models == ["all"] else list(dict.fromkeys(options.models))
        if unknown := [model for model in options.models if model not in self._models]:
            self.error(f"expected models among {', '.join(self._models)}, but got {', '.join(unknown)}")
        options.limits = Limits(options.rounds, options.seconds)
        try:
            options.against = options.against and checkout.build(options.against, options.cache)
        except DevError as error:
            self.error(str(error))
        return options
