"""What is known of each architecture, in a file of its own, so that a sweep can stop and go on."""

import dataclasses
import enum
import json
from dataclasses import dataclass, field
from pathlib import Path


class Verdict(enum.StrEnum):
    RIGHT = "right"
    # The export, the load or a run ended in an error, or took too long.
    REFUSED = "refused"
    WRONG = "wrong"


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    detail: str
    # Our commit, or the peer's release.
    version: str


@dataclass
class Record:
    # Why there is no model to export, if there is none.
    unbuilt: str = ""
    fingerprint: str = ""
    inputs: list[str] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)

    def save(self, folder: Path, name: str) -> None:
        path = folder / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(dataclasses.asdict(self), indent=1))
        draft.replace(path)

    @staticmethod
    def load(folder: Path, name: str) -> "Record":
        """An empty one, for an architecture that has not been tried."""
        path = folder / f"{name}.json"
        fields = json.loads(path.read_text()) if path.exists() else {}
        results = {
            exporter: Result(Verdict(result["verdict"]), result["detail"], result["version"])
            for exporter, result in fields.pop("results", {}).items()
        }
        return Record(**fields, results=results)
