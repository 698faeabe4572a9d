"""Formats figures as Markdown, and writes them into the manual."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

_START, _END = "<!-- tools/dev bench {}--publish writes from here -->", "<!-- to here -->"
OUR_COLOUR = "#d9480f"


def table(header: Sequence[str], rows: Sequence[Sequence[object]], *, labels: int) -> str:
    """The first `labels` columns are set to the left, and the rest to the right."""
    cells = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * width if i < labels else "-" * (width - 1) + ":" for i, width in enumerate(widths)]
    lines = [
        " | ".join(cell.ljust(widths[i]) if i < labels else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in [cells[0], rule, *cells[1:]]
    ]
    return "\n".join(f"| {line} |" for line in lines)


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f}"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{4 if seconds < 1e-4 else 2 if seconds < 0.1 else 0}f}"


def with_figures(page: str, figures: str, option: str = "") -> str:
    """A page with several places for figures names in each the option that fills it."""
    marker = _START.format(option and f"{option} ")
    before, start, rest = page.partition(marker)
    _, end, after = rest.partition(_END)
    if not end:
        raise ValueError(f"the page must hold the lines {marker} and {_END}")
    return f"{before}{start}\n\n{figures}\n\n{end}{after}"


def publish(page: Path | None, *parts: str, option: str = "") -> None:
    if page is not None:
        page.write_text(with_figures(page.read_text(), "\n\n".join(parts), option))


def print_and_publish(page: Path | None, *parts: str) -> None:
    print(*parts, sep="\n\n")
    publish(page, *parts)


def save_chart(figure: Any, page: Path, description: str) -> str:
    """Saves it beside the page, and returns the Markdown that shows it."""
    import matplotlib

    path = page.with_suffix(".svg")
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rushlight"}):
        figure.savefig(path, metadata={"Date": None})
    return f"![{description}]({path.name})"
