"""The counts, and the lists of what is refused, wrong or not built."""

import collections
import importlib.metadata
import textwrap
from collections.abc import Collection, Iterable, Mapping

from ..engines import OURS, TITLES
from ..publish import table
from .records import Record, Verdict

Records = Mapping[str, Record]
_LONGEST_CAUSE = 220


def counts(records: Records, engines: Collection[str]) -> str:
    """A share is of the architectures that the exporter was tried on."""
    groups: dict[str, list[Record]] = collections.defaultdict(list)
    for name, record in records.items():
        groups[name.partition("/")[0]].append(record)
    rows = []
    groups["All"] = list(records.values())
    # Until a sweep is complete, only these can be compared.
    if any(not record.unbuilt and record.results.keys() != set(engines) for record in records.values()):
        groups["Tried by both"] = [record for record in records.values() if record.results.keys() == set(engines)]
    for library, group in groups.items():
        left = [record for record in group if not record.unbuilt]
        for engine in engines:
            found = collections.Counter(record.results[engine].verdict for record in left if engine in record.results)
            share = f"{found[Verdict.RIGHT] / found.total():.1%}" if found else "–"
            verdicts = [found[verdict] for verdict in Verdict]
            untried = len(left) - found.total()
            rows.append([library, TITLES[engine], len(group), len(group) - len(left), untried, *verdicts, share])
    header = ["Library", "Runs in", "Architectures", "Not built", "Not run", "Right", "Refused", "Wrong", "Share right"]
    return table(header, rows, labels=2)


def versions(records: Records) -> str:
    commits = collections.Counter(record.results[OURS].version for record in records.values() if OURS in record.results)
    ours = ", ".join(f"`{commit}` ({count})" for commit, count in commits.most_common())
    packages = "torch", "torchvision", "timm", "transformers", "onnxscript", "onnxruntime"
    releases = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages)
    return f"With {releases}. The commits of rushlight, each with its number of results: {ours}."


def failures(records: Records, engine: str, verdicts: Iterable[Verdict]) -> str:
    results = {name: record.results[engine] for name, record in records.items() if engine in record.results}
    return _by_cause({name: result.detail for name, result in results.items() if result.verdict in verdicts})


def unbuilt(records: Records) -> str:
    def cause(detail: str) -> str:
        return "it fails to build from the shrunken config, or to run in eager" if "Traceback" in detail else detail

    return _by_cause({name: cause(record.unbuilt) for name, record in records.items() if record.unbuilt})


def _by_cause(details: Mapping[str, str]) -> str:
    names = collections.defaultdict(list)
    for name, detail in details.items():
        message = detail.partition("\n\n")[0].removeprefix("ExportError: ")
        names[textwrap.shorten(message, _LONGEST_CAUSE, placeholder=" …")].append(name.removeprefix("transformers/"))
    rows = [f"| {', '.join(group)} | ``{cause.replace('|', '¦')} `` |" for cause, group in names.items()]
    return "\n".join(["| Architectures | Cause |", "|---|---|", *rows]) if rows else "None."
