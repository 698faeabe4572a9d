"""Published models export with no options, and match eager PyTorch within 1e-4 of the largest output."""

import pytest
import timm
import torch
import transformers

import rushlight
from rushlight.exir.tests.matching import assert_matches


def tokens(batch, length):
    return torch.randint(1000, 5000, (batch, length))


def padded_tokens(batch, length):
    mask = torch.arange(length) <= torch.randint(length, (batch, 1))
    return {"input_ids": tokens(batch, length), "attention_mask": mask.long()}


def check(model, draw, *other_sizes, **options):
    """`draw` makes keyword inputs."""
    torch.manual_seed(0)
    module = rushlight.load(rushlight.export(model, kwargs=draw(), **options).buffer)
    model.eval()
    for inputs in [draw(), *other_sizes]:
        with torch.no_grad():
            expected = model(**inputs)
        if isinstance(expected, dict):  # Export turns a transformers model's cache off.
            expected = {name: value for name, value in expected.items() if not isinstance(value, transformers.Cache)}
        assert_matches(module(**inputs), expected)


def hub(name, kind=transformers.AutoModel):
    return kind.from_pretrained(name, dtype=torch.float32)


def image(side=224):
    return torch.randn(1, 3, side, side)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_resnet(name):
    check(timm.create_model(f"hf-hub:timm/{name}", pretrained=True), lambda: {"x": image()})


def test_mobilenet():
    model = timm.create_model("mobilenetv2_100")
    # With batch norm's initial statistics the activations would fade to nothing.
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 224, 224)], model)
    check(model, lambda: {"x": image()})


def test_vit():
    model = hub("google/vit-base-patch16-224", transformers.AutoModelForImageClassification)
    check(model, lambda: {"pixel_values": image()})


def test_detr():
    model = hub("facebook/detr-resnet-50", transformers.AutoModelForObjectDetection)
    check(model, lambda: {"pixel_values": image(256)})


def test_bert_with_dynamic_batch_and_length():
    sizes = [padded_tokens(*size) for size in [(1, 1), (3, 17), (1, 512)]]
    check(hub("google-bert/bert-base-uncased"), lambda: padded_tokens(2, 9), *sizes, max_sizes={0: 8, 1: 512})


def test_gpt2():
    check(hub("openai-community/gpt2", transformers.AutoModelForCausalLM), lambda: {"input_ids": tokens(1, 12)})


def test_t5():
    model = hub("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM)
    check(model, lambda: {**padded_tokens(2, 12), "decoder_input_ids": tokens(2, 5)})


def test_whisper():
    model = hub("openai/whisper-tiny", transformers.AutoModelForSpeechSeq2Seq)
    check(model, lambda: {"input_features": torch.randn(1, 80, 3000) / 2, "decoder_input_ids": tokens(1, 4)})


def test_wav2vec2():
    model = hub("facebook/wav2vec2-base-960h", transformers.AutoModelForCTC)
    check(model, lambda: {"input_values": torch.randn(1, 16000)})
