"""Both engines' files and their perplexities, which are slow to make, and so are kept in the cache."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from ..engines import ENGINES, OURS
from ..prepare import fill, kept, recipe_of
from ..worker import in_new_process
from . import llama_cpp, ours, workload

T = TypeVar("T")
PROMPTS = 4


@dataclass(frozen=True)
class Cache:
    folder: Path

    def _file(self, name: str, recipe: str, write: Callable[[Path], object]) -> Path:
        path = self.folder / name

        def announce_and_write() -> None:
            print(f"writing {name}", file=sys.stderr)
            write(path)

        fill(path.parent, recipe + inspect.getsource(workload), announce_and_write)
        return path

    def _value(self, name: str, recipe: str, function: Callable[..., T], *arguments: object) -> T:
        return kept(self.folder / name, recipe + inspect.getsource(workload), function, *arguments)

    def windows(self) -> list[list[int]]:
        return self._value("windows", "", workload.windows)

    def our_file(self, mode: str) -> Path:
        return self._file(f"{mode}/model.pte", recipe_of(ENGINES[OURS]), partial(in_new_process, ours.export, mode))

    def their_file(self, peer: llama_cpp.LlamaCpp, type_: str, with_importance: bool = False) -> Path:
        source = self._file("F32/model.gguf", "", partial(in_new_process, llama_cpp.write_gguf))
        if type_ == "F32":
            return source
        importance = None
        if with_importance:
            text = self._value("calibration", "", workload.calibration_text)
            importance = self._file(
                "importance/matrix.gguf", peer.recipe(), partial(peer.write_importance, source, text)
            )
        name = f"{type_}{'-importance' * with_importance}/model.gguf"
        return self._file(name, peer.recipe(), partial(peer.quantize, source, type_, importance))

    def eager_perplexity(self) -> float:
        return self._value("eager perplexity", "", ours.eager_perplexity, self.windows())

    def our_perplexity(self, mode: str) -> float:
        recipe = recipe_of(ENGINES[OURS], of_results=True)
        return self._value(f"{mode} perplexity", recipe, ours.perplexity, self.our_file(mode), self.windows())

    def their_perplexity(self, peer: llama_cpp.LlamaCpp, path: Path) -> float:
        return self._value(f"{path.parent.name} perplexity", peer.recipe(), peer.perplexity, path)

    def greedy_agreement(self) -> int:
        """After how many of the prompts our default file picks the tokens that transformers does."""
        prompts = self.windows()[:PROMPTS]
        expected = self._value("eager answers", "", ours.eager_greedy_answers, prompts)
        recipe = recipe_of(ENGINES[OURS], of_results=True)
        actual = self._value("default answers", recipe, ours.greedy_answers, self.our_file("default"), prompts)
        return sum(a == e for a, e in zip(actual, expected, strict=True))
