"""Exports a network that reads tokens, with its tokenizer."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rushlight import exir
from rushlight.errors import ExportError
from rushlight.tasks import record
from rushlight.tasks.batching import Batching, Method
from rushlight.tasks.sources import comparing, framing
from rushlight.tasks.sources.networks import TextNetwork
from rushlight.tasks.texts import TextTask
from rushlight.tasks.tokens import Tokenizer, Tokens
from rushlight.text.record import TOKENIZER_KEY

# Memory is planned for the most rows of the greatest length. So a model of long texts has a second method, of one row.
_ROWS, _LONGEST_IN_BATCHES = 16, 512
_CALIBRATION_TEXTS = 32
_CALIBRATED = "int8-static", "int4", "auto"


class TextProgram:
    def __init__(self, kind: type[TextTask], network: TextNetwork, tokenizer: Any, context: int) -> None:
        self._kind, self._network = kind, network.eval()
        self._json = tokenizer.backend_tokenizer.to_str()
        self._tokenizer = Tokenizer(self._json, framing.framing_of(tokenizer, context))
        framing.check_tokens(self._tokenizer, tokenizer, with_pairs=kind.task != "embed")
        # A decoder with a classifier's head finds its last token by the config's id.
        pad_ids = getattr(network.model.config.get_text_config(), "pad_token_id", None), tokenizer.pad_token_id, 0
        pad_id = next(token for token in pad_ids if isinstance(token, int) and token >= 0)
        methods = [Method("forward", _ROWS, min(context, _LONGEST_IN_BATCHES))]
        methods += [Method("forward_long", 1, context)] * (context > _LONGEST_IN_BATCHES)
        self._batching = Batching(network.connect(tokenizer.model_input_names), methods, pad_id, may_pad=True)
        self._examples = [self._tokens(text) for text in framing.PROBES]
        alone = np.concatenate([self._eager([text]) for text in self._examples])
        self.outputs = alone.shape[-1]
        if alone.ndim != 2:
            raise ExportError(f"expected a row of numbers for each text, but the model gives {list(alone.shape)}")
        try:
            together = self._eager(self._examples)
        except ValueError:  # As such a decoder says if it has no id for padding.
            self._batching = dataclasses.replace(self._batching, methods=[Method("forward", 1, context)])
        else:
            self._batching = dataclasses.replace(self._batching, may_pad=comparing.is_close(together, alone, 1e-4))

    def export(
        self, fields: Mapping[str, Any], compare: Callable[[Any], None], options: dict[str, Any]
    ) -> exir.Program:
        """`fields` are the task's own. `compare` holds a task to the library."""
        parts: dict[str, Any] = {"framing": self._tokenizer.framing, "batching": self._batching}
        fields = {**fields, "outputs": self.outputs, **{key: dataclasses.asdict(part) for key, part in parts.items()}}
        metadata = record.to_metadata(self._kind.task, **fields) | {TOKENIZER_KEY: self._json}
        if options.get("verify", True):
            compare(comparing.eager_task(self._kind, self._network, self._batching.inputs, metadata))
        options = options | {"metadata": {**(options.get("metadata") or {}), **metadata}}
        methods = self._batching.methods
        if options.get("calibration") is not None or options.get("quantize") in _CALIBRATED:
            texts = self._calibration(options.get("calibration"))
            options["calibration"] = {m.name: [self._inputs([text], m.length) for text in texts] for m in methods}
        return exir.export(
            {method.name: self._network for method in methods},
            kwargs={m.name: self._inputs(self._examples[: m.rows], m.length) for m in methods},
            max_sizes={m.name: ({0: m.rows} if m.rows > 1 else {}) | {1: m.length} for m in methods},
            **options,
        )

    def _tokens(self, text: Any) -> Tokens:
        if isinstance(text, str) and self._kind.task != "rank":
            return self._tokenizer.single(text)
        first, second = (" ".join(text.split()[:5]), text) if isinstance(text, str) else text
        return self._tokenizer.pair(self._tokenizer.split(first), second)

    def _inputs(self, texts: list[Tokens], length: int | None = None) -> dict[str, Tensor]:
        arrays = self._batching.arrays(texts, prompt_length=1)
        return {
            name: torch.tensor(array[:, :length]) for name, array in zip(self._batching.inputs, arrays, strict=True)
        }

    @torch.no_grad()
    def _eager(self, texts: list[Tokens]) -> Any:
        return self._network(**self._inputs(texts)).numpy()

    def _calibration(self, texts: Any) -> list[Tokens]:
        """By default, passages of Python's manual."""
        if texts is None:
            pages = sorted(sorted(set(topics.values()), key=len)[-_CALIBRATION_TEXTS:])
            texts = [" ".join(page.split()[: 16 + 4 * index]) for index, page in enumerate(pages)]
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise ExportError(f"expected calibration to be a list of texts or of pairs, got {texts!r:.80}")
        return [self._tokens(text) for text in texts]
