import io
import struct
import sys
import zlib

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf
from torch.nn.utils import prune
from torchvision import models, transforms
from torchvision.transforms import v2

from rushlight import ExportError, RunError, tasks
from rushlight.tasks.tests import tiny_tasks


def photo(height=50, width=71):
    random = np.random.default_rng([height, width])
    return Image.fromarray(random.integers(256, size=(5, 5, 3), dtype=np.uint8)).resize((width, height))


PHOTOS = [photo(), photo(64, 39), photo(9, 14), photo(1, 1), photo(37, 36)]


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def near(answers):
    return [[(label, pytest.approx(score, abs=1e-5)) for label, score in answer] for answer in answers]


def of_pipeline(pipeline, images):
    return near([[(entry["label"], entry["score"]) for entry in pipeline(image)] for image in images])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_tasks.image_classifier(tmp_path_factory.mktemp("my models"))


@pytest.fixture(scope="module")
def task(folder):
    return tasks.load(tasks.export(folder).buffer)


def test_files_of_every_kind_give_the_pipelines_answer(task, folder, tmp_path):
    image, clear = photo(), photo().convert("RGBA")
    clear.putalpha(photo(71, 50).convert("L").resize(image.size))
    files = [encoded(image, kind) for kind in ("JPEG", "PNG", "WEBP")]
    files += [encoded(image.convert(mode)) for mode in ("L", "1", "P")] + [encoded(image.convert("CMYK"), "JPEG")]
    files += [encoded(clear), encoded(clear, "WEBP"), encoded(clear.convert("LA")), encoded(clear.quantize())]
    for orientation in range(2, 9):
        (exif := Image.Exif())[0x0112] = orientation
        files += [encoded(image, kind, exif=exif) for kind in ("JPEG", "PNG", "WEBP")]
    paths = [tmp_path / f"my photo {index}" for index in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.write_bytes(content)
    expected = of_pipeline(transformers.pipeline("image-classification", str(folder)), map(str, paths))
    for images in paths, map(str, paths), files, map(io.BytesIO, files), (Image.open(io.BytesIO(f)) for f in files):
        assert task.classify(images) == expected


def test_arrays_and_lone_images(task):
    image, expected = photo(), near(task.classify([photo()]))
    array = np.asarray(image)
    for one in image, encoded(image), array, array[None], array[::-1].copy()[::-1], array.astype(">u2") * 257:
        assert task.classify(one) == expected
    assert (task.takes_images, task.labels, task.classify([])) == (True, tiny_tasks.LABELS, [])


def test_sixteen_bits_are_scaled_and_not_clipped(task):
    grey = np.asarray(photo().convert("L"))
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    assert task.classify([encoded(deep), deep.convert("I"), grey[..., None]]) == near(task.classify(grey) * 3)


def test_eight_bit_levels_in_wide_integers_do_not_turn_black(task):
    grey = photo().convert("L")
    assert task.classify([grey.convert("I"), encoded(grey.convert("I"), "TIFF")]) == near(task.classify(grey) * 2)


def huge_png():
    content = encoded(photo())
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "no such.jpg", "cannot read no such.jpg: No such file"),
        (lambda: b"", "image 1: it is damaged, or is none of JPEG"),
        (lambda: encoded(photo(), "EPS"), "is none of JPEG"),
        (lambda: encoded(photo(), "JPEG")[:-200], "image 1: image file is truncated"),
        (lambda: encoded(photo())[:200], "image 1: image file is truncated"),
        (huge_png, "image 1: it is too large"),
        (lambda: np.zeros((1, 60_000), np.uint8), "image 1 is too narrow"),
        (lambda: np.zeros((0, 4, 3), np.uint8), "it has no pixels"),
        (lambda: np.zeros((8, 8, 3), np.float32), r"got float32 \[8, 8, 3\]"),
        (lambda: np.zeros((3, 8, 8), np.uint8), r"got uint8 \[3, 8, 8\]"),
        (lambda: photo().convert("F"), "their range is unknown"),
        (lambda: None, "got NoneType"),
    ],
)
def test_a_bad_image_is_named(task, make, message):
    with pytest.raises(RunError, match=message):
        task.classify([photo(), make()])


def test_without_pillow_the_extra_is_named(task, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(RunError, match="`images` extra"):
        task.classify("photo.jpg")


SQUARE, SIDE = {"height": 32, "width": 32}, {"shortest_edge": 32}


@pytest.mark.parametrize("backend", ["", "Pil"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {"size": {"height": 24, "width": 40}}),
        ("ViT", {"size": SQUARE, "resample": 1, "do_normalize": False}),
        ("DeiT", {"size": {"height": 29, "width": 37}, "crop_size": SQUARE}),
        ("Bit", {"do_resize": False, "crop_size": SQUARE}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Levit", {"size": SIDE, "crop_size": SQUARE}),
        ("PoolFormer", {"size": SQUARE, "crop_size": SQUARE}),
        ("MobileViT", {"size": SIDE, "crop_size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "resample": 0, "rescale_offset": True}),
    ],
)
def test_processors_of_both_backends(unexported, name, options, backend):
    model, processor = tiny_tasks.image_model(), getattr(transformers, f"{name}ImageProcessor{backend}")(**options)
    pipeline = transformers.pipeline("image-classification", model=model, image_processor=processor)
    assert unexported(model, processor=processor).classify(PHOTOS) == of_pipeline(pipeline, PHOTOS)


def linear_model(side):
    """It sees each pixel."""
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * side * side, 3))


def of_transform(model, transform, labels=tiny_tasks.LABELS, mode="RGB"):
    rows = model(torch.stack([transform(image.convert(mode)) for image in PHOTOS])).softmax(1).tolist()
    return near([sorted(zip(labels, row, strict=True), key=lambda pair: -pair[1]) for row in rows])


LEVELS = v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4] * 3, [0.2] * 3)


@pytest.mark.parametrize(
    "transform",
    [
        models.ResNet18_Weights.DEFAULT.transforms(resize_size=19, crop_size=16),
        models.Swin_T_Weights.DEFAULT.transforms(resize_size=16, crop_size=16),
        v2.Compose([v2.Resize(19), v2.CenterCrop(16), v2.ToImage(), *LEVELS]),
        v2.Compose([v2.ToImage(), v2.Resize(19), v2.CenterCrop(16), *LEVELS, v2.ToPureTensor()]),
        v2.Compose([v2.PILToTensor(), v2.Resize((16, 16), Image.BICUBIC), *LEVELS]),
    ],
)
def test_torchvisions_presets_and_second_version(unexported, transform):
    model = linear_model(16)
    task = unexported(model, processor=transform, labels=tiny_tasks.LABELS)
    assert task.classify(PHOTOS) == of_transform(model, transform)


def test_a_pruned_model_exports_from_within_a_training_loop():
    model, transform = linear_model(8), transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    prune.l1_unstructured(model[1], "weight", 0.5)
    with torch.autocast("cpu"):
        model.outputs = [model(torch.ones(1, 3, 8, 8))]
        program = tasks.export(model, processor=transform, labels=tiny_tasks.LABELS)
    assert tasks.load(program.buffer).classify(PHOTOS) == of_transform(model, transform)


def timm_model(**config):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3, in_chans=config["input_size"][0]).eval()
    model.pretrained_cfg |= config
    return model


def of_timm(model, labels, mode="RGB"):
    return of_transform(model, timm.data.create_transform(**timm.data.resolve_model_data_config(model)), labels, mode)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize(("size", "interpolation"), [((32, 32), "bicubic"), ((24, 40), "lanczos")])
def test_timms_transforms(unexported, crop_mode, size, interpolation):
    model = timm_model(input_size=(3, *size), crop_mode=crop_mode, crop_pct=0.9, interpolation=interpolation)
    assert unexported(model, labels=tiny_tasks.LABELS).classify(PHOTOS) == of_timm(model, tiny_tasks.LABELS)


def test_a_folder_of_timms_with_its_labels_and_one_channel(tmp_path):
    model = timm_model(input_size=(1, 32, 32), mean=(0.4,), std=(0.2,))
    save_for_hf(model, tmp_path, {"label_names": tiny_tasks.LABELS}, {"in_chans": 1}, safe_serialization=True)
    assert tasks.load(tasks.export(tmp_path).buffer).classify(PHOTOS) == of_timm(model, tiny_tasks.LABELS, "L")


def test_calibration_takes_images(task, folder):
    quantized = tasks.load(tasks.export(folder, quantize="int8-static", calibration=map(encoded, PHOTOS)).buffer)
    for ours, exact in zip(quantized.classify(PHOTOS), task.classify(PHOTOS), strict=True):
        assert dict(ours) == pytest.approx(dict(exact), abs=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: transformers.PerceiverImageProcessor(), "what PerceiverImageProcessor does"),
        (lambda: transformers.ViTImageProcessor(size=SIDE), "ViTImageProcessor gives images of varying sizes"),
        (lambda: transformers.ViTImageProcessor(size=SIDE | {"longest_edge": 40}), "longest_edge"),
        (lambda: transforms.Compose([transforms.Resize((8, 8)), transforms.Grayscale(3)]), "transform Grayscale"),
        (lambda: len, "expected an image processor"),
    ],
)
def test_unknown_processing_is_refused_by_name(make, message):
    with pytest.raises(ExportError, match=message):
        tasks.export(tiny_tasks.image_model(), processor=make())
