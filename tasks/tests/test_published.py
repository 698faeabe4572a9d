"""Published models, from the raw input to the answer."""

from pydoc_data.topics import topics

import numpy as np
import pytest
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sklearn.datasets import load_sample_images

from rushlight import tasks

TEXTS = ["Otters hold hands while they sleep.", "", "What a dull film!", "日本語 and émoji 🙂", topics["assignment"]]


def exported(name, **options):
    return tasks.load(tasks.export(name, **options).buffer)


def assert_same_labels(answers, expected):
    assert answers == [[(each["label"], pytest.approx(each["score"], abs=1e-4)) for each in row] for row in expected]


@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"])
def test_embedders(name):
    np.testing.assert_allclose(exported(name).embed(TEXTS), SentenceTransformer(name).encode(TEXTS), atol=1e-5)


def test_an_embedder_in_int8():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    assert (exported(name, quantize="int8").embed(TEXTS) * SentenceTransformer(name).encode(TEXTS)).sum(1).min() > 0.995


def test_a_cross_encoder():
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "How do otters sleep?"
    expected = CrossEncoder(name).predict([(query, text) for text in TEXTS])
    np.testing.assert_allclose(exported(name).rank(query, TEXTS), expected, atol=1e-3)


def test_a_text_classifier():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    expected = transformers.pipeline("text-classification", name)(TEXTS, top_k=None, truncation=True)
    assert_same_labels(exported(name).classify(TEXTS), expected)


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_image_classifiers(name):
    photos = load_sample_images().filenames
    expected = transformers.pipeline("image-classification", name)(photos, top_k=3)
    assert_same_labels(exported(name).classify(photos, top=3), expected)
