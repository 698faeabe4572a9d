"""The models of the benchmark. Each is one entry of MODELS. Only the process that exports them imports torch."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from . import samples
from .measure import Arrays

if TYPE_CHECKING:
    import torch

# A module that returns one tensor, and its positional inputs.
Example = tuple["torch.nn.Module", tuple["torch.Tensor", ...]]
_WHISPER = "openai/whisper-tiny"


def _timm_classifier(name: str) -> Example:
    import timm
    import torch

    return timm.create_model(f"hf-hub:timm/{name}", pretrained=True), (torch.randn(1, 3, 224, 224),)


def _untrained_timm_classifier(architecture: str) -> Example:
    """Seeded weights, which take the same time as trained ones and need no download."""
    import timm
    import torch

    model = timm.create_model(architecture)
    # As initialized, a network either skips its residual branches or magnifies a rounding error in every layer. With
    # units that are mostly on and branches that add a little, int8 costs it a few percent, as it does a trained one.
    for module in model.modules():
        if isinstance(module, timm.layers.BatchNormAct2d) and not isinstance(module.act, torch.nn.Identity):
            torch.nn.init.constant_(module.bias, 0.5)
        if getattr(module, "has_skip", False) or isinstance(module, timm.models.regnet.Bottleneck):
            branch = [child for name, child in module.named_modules() if not name.startswith("downsample")]
            torch.nn.init.constant_([each for each in branch if isinstance(each, torch.nn.BatchNorm2d)][-1].weight, 0.3)
    # With batch norm's initial statistics the activations would fade to nothing, layer by layer.
    batches = samples.in_batches(samples.crops("calibration"), 16)
    torch.optim.swa_utils.update_bn([torch.from_numpy(images) for [images] in batches], model)
    return model, (torch.randn(1, 3, 224, 224),)


def _one_output(model: "torch.nn.Module", field: str, **inputs: "torch.Tensor") -> Example:
    """Gives a transformers model the plain signature that every exporter takes."""
    import torch

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: torch.Tensor) -> torch.Tensor:
            output: torch.Tensor = self.model(**dict(zip(inputs, values, strict=True)))[field]
            return output

    return OneOutput(), tuple(inputs.values())


def _sentence_encoder(name: str) -> Example:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name)
    tokens = torch.randint(1000, model.config.vocab_size, (1, 128))
    return _one_output(model, "last_hidden_state", input_ids=tokens, attention_mask=torch.ones_like(tokens))


def _vit_base() -> Example:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return _one_output(model, "logits", pixel_values=torch.randn(1, 3, 224, 224))


def _whisper_tiny_encoder() -> Example:
    import torch
    from transformers import AutoModel

    encoder = AutoModel.from_pretrained(_WHISPER).encoder
    return _one_output(encoder, "last_hidden_state", input_features=torch.randn(1, 80, 3000))


def _mlp() -> Example:
    import torch
    from torch import nn

    layers = (nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
    return nn.Sequential(*layers), (torch.randn(1, 16),)


SENTENCE_ENCODERS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "bert-base": "google-bert/bert-base-uncased"}
MODELS: dict[str, Callable[[], Example]] = {
    "mobilenetv2": partial(_untrained_timm_classifier, "mobilenetv2_100"),
    "resnet18": partial(_timm_classifier, "resnet18.a1_in1k"),
    "resnet50": partial(_timm_classifier, "resnet50.a1_in1k"),
    "minilm": partial(_sentence_encoder, SENTENCE_ENCODERS["minilm"]),
    "vit-base": _vit_base,
    "whisper-tiny-encoder": _whisper_tiny_encoder,
    "mlp": _mlp,
}
# Others of their kinds, which the race of quantized models runs on request.
MORE_MODELS: dict[str, Callable[[], Example]] = {
    "efficientnet-b0": partial(_untrained_timm_classifier, "efficientnet_b0"),
    "regnetx-800mf": partial(_untrained_timm_classifier, "regnetx_008"),
    "densenet121": partial(_untrained_timm_classifier, "densenet121"),
    "bert-base": partial(_sentence_encoder, SENTENCE_ENCODERS["bert-base"]),
}
TRANSFORMERS = [*SENTENCE_ENCODERS, "vit-base", "whisper-tiny-encoder"]
# Its time is the cost of a call from Python, so it is kept out of the means.
CALL_COST_MODEL = "mlp"
DEFAULT_MODELS = ["resnet18", "minilm"]


def real_inputs(model: str, use: samples.Use) -> list[Arrays]:
    if model in SENTENCE_ENCODERS:
        return samples.tokens(use, SENTENCE_ENCODERS[model])
    if model == "whisper-tiny-encoder":
        return samples.spectrograms(use, _WHISPER)
    return samples.crops(use, (0.5,), (0.5,)) if model == "vit-base" else samples.crops(use)
