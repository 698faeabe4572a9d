"""The modules that are exported: a model, with all of its processing that takes tensors."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from rushlight.errors import ExportError
from rushlight.tasks.sources.stages import Pooling


class TextNetwork(nn.Module):
    """The model's `output` becomes the feature of that name. The stages follow, and the last feature is the result."""

    def __init__(self, model: Any, output: str, feature: str) -> None:
        super().__init__()
        self.model, self.stages = model, nn.ModuleList()
        self._output, self._feature = output, feature
        self._takes: list[str] = []
        self.result = feature

    def connect(self, offered: list[str]) -> list[str]:
        """Takes the names of what the tokenizer gives. Returns those of the arguments of `forward`, in order."""
        parameters = inspect.signature(self.model.forward).parameters
        self._takes = [name for name in ("attention_mask", "token_type_ids") if name in offered and name in parameters]
        self.inputs = ["input_ids", "attention_mask"]
        self.inputs += ["token_type_ids"] * ("token_type_ids" in self._takes)
        self.inputs += ["pooling_mask"] * any(isinstance(s, Pooling) and not s.includes_prompt for s in self.stages)
        return self.inputs

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
        pooling_mask: Tensor | None = None,
    ) -> Tensor:
        features: dict[str, Any] = {
            "attention_mask": attention_mask,
            "token_type_ids": token_type_ids,
            "pooling_mask": pooling_mask,
        }
        outputs = self.model(input_ids=input_ids, **{name: features[name] for name in self._takes}, return_dict=True)
        features[self._feature] = outputs[self._output]
        for stage in self.stages:
            features |= stage(features)
        if self.result not in features:
            raise ExportError(f"none of its modules gives {self.result}, as a Pooling or a Dense module would")
        result: Tensor = features[self.result]
        return result


class ImageNetwork(nn.Module):
    """Takes uint8 [rows, height, width, channels]. Its channels are put in `order`, scaled and shifted."""

    def __init__(self, model: Any, order: list[int], scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.model, self._order = model, order
        self.scale, self.shift = nn.Buffer(scale[:, None, None]), nn.Buffer(shift[:, None, None])

    def normalized(self, pixels: Tensor) -> Tensor:
        planes = pixels.permute(0, 3, 1, 2).float()
        if self._order != sorted(self._order):
            planes = torch.stack([planes[:, channel] for channel in self._order], 1)
        return (planes * self.scale + self.shift).contiguous()

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = self.model(self.normalized(pixels))
        logits: Tensor = outputs if isinstance(outputs, Tensor) else outputs.logits
        return logits
