import itertools

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder
from sentence_transformers.sentence_transformer import modules

from rushlight import ExportError, RunError, tasks
from rushlight.tasks.sources import detecting, framing
from rushlight.tasks.tests import tiny_tasks
from rushlight.tasks.tests.tiny_tasks import CONTEXT, LABELS, TEXTS, WIDTH
from rushlight.tasks.tokens import Tokenizer
from rushlight.text.tests import tiny_models

HEAD = transformers.AutoModelForSequenceClassification


def assert_ranks(task, library, query="the cat", **options):
    expected = library.predict([(query, text) for text in TEXTS], **options)
    np.testing.assert_allclose(task.rank(query, iter(TEXTS), **options), expected, atol=2e-5)


def assert_classifies(task, folder, texts=TEXTS):
    inputs = [text if isinstance(text, str) else {"text": text[0], "text_pair": text[1]} for text in texts]
    expected = transformers.pipeline("text-classification", str(folder))(inputs, top_k=None, truncation=True)
    assert task.classify(texts) == [
        [(entry["label"], pytest.approx(entry["score"], abs=2e-5)) for entry in entries] for entries in expected
    ]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("context", [10, 11])
def test_pairs_are_cut_as_the_tokenizer_cuts_them(side, context):
    theirs = tiny_tasks.tokenizer(truncation_side=side)
    ours = Tokenizer(theirs.backend_tokenizer.to_str(), framing.framing_of(theirs, context))
    texts = [" ".join(itertools.islice(itertools.cycle(tiny_tasks.WORDS), n)) for n in [*range(15), 450]]
    for first, second in itertools.product(texts, texts):
        expected = theirs([(first, second)], truncation=True, max_length=context)
        is_cut = len(f"{first} {second}".split()) + 3 > context
        assert ours.pair(ours.split(first), second) == (*expected.input_ids, *expected.token_type_ids, is_cut)


def test_scores_are_the_cross_encoders(tmp_path):
    task, usage = tasks.load(tasks.export(tiny_tasks.reranker(tmp_path)).buffer), tasks.Usage()
    for query in "the cat", "", "a dog sat " * 9:
        assert_ranks(task, CrossEncoder(str(tmp_path)), query)
    scores = task.rank("cat", ["dog", "dog " * 99], usage=usage)
    assert (scores.dtype, usage) == (np.float32, tasks.Usage([5, CONTEXT], [False, True]))
    assert (task.rank("cat", "a dog").shape, task.rank("cat", []).shape) == ((1,), (0,))
    with pytest.raises(RunError, match="the query to be a string, got list"):
        task.rank(["cat"], TEXTS)


@pytest.mark.parametrize(
    "config",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Tanh"}},
    ],
)
def test_the_activation_in_a_config_is_applied(unexported, tmp_path, config):
    assert_ranks(unexported(tiny_tasks.reranker(tmp_path, **config)), CrossEncoder(str(tmp_path)))


def test_a_cross_encoder_of_modules_with_a_prompt(unexported, tmp_path):
    stack = [
        modules.Transformer(str(tiny_tasks.embedder(tmp_path / "encoder"))),
        modules.Pooling(WIDTH, "cls"),
        modules.Dense(WIDTH, 1, module_output_name="scores"),
    ]
    library = CrossEncoder(modules=stack, activation_fn=torch.nn.Softplus(), prompts={"query": "query: "})
    library.save(str(tmp_path / "whole"), create_model_card=False)
    for source in library, tmp_path / "whole":
        assert_ranks(unexported(source), library, prompt_name="query")


def test_labels_are_the_pipelines(tmp_path):
    task = tasks.load(tasks.export(tiny_tasks.classifier(tmp_path)).buffer)
    assert (task.task, task.labels, task.takes_images) == ("classify", LABELS, False)
    assert_classifies(task, tmp_path, [*TEXTS, ("a cat", "the dog sat " * 9), ("a cat", ""), ("", "a cat")])
    assert task.classify("a cat", top=2) == [task.classify(["a cat"])[0][:2]]
    assert task.classify([]) == []
    with pytest.raises(RunError, match="top to be a whole number from 1 up"):
        task.classify("cat", top=0)
    with pytest.raises(ExportError, match="gives 3 scores for a pair"):
        tasks.export(tmp_path, task="rank")


@pytest.mark.parametrize(
    "config",
    [{"problem_type": "multi_label_classification"}, {"problem_type": "regression"}, {"id2label": {0: "spam"}}],
)
def test_other_heads(unexported, tmp_path, config):
    assert_classifies(unexported(tiny_tasks.classifier(tmp_path, **config)), tmp_path)


@pytest.mark.parametrize("pad", [None, tiny_models.END_ID])
def test_a_decoder_classifies_by_its_last_token(tmp_path, pad):
    model, tokenizer = tiny_tasks.model(HEAD, "gpt2", pad_token_id=pad), tiny_models.bytewise_tokenizer()
    tokenizer.model_max_length = CONTEXT
    task = tasks.load(tasks.export(model, tokenizer=tokenizer).buffer)
    assert_classifies(task, tiny_tasks.save(tmp_path, model, tokenizer), [text for text in TEXTS if text])


@pytest.mark.parametrize(
    ("auto", "kind", "options", "task"),
    [
        (transformers.AutoModel, "bert", {}, "embed"),
        (transformers.AutoModelForCausalLM, "gpt2", {}, "generate"),
        (transformers.AutoModelForSeq2SeqLM, "t5", {"num_layers": 1, "d_kv": 8, "d_ff": 8}, "generate"),
        (HEAD, "bert", {"num_labels": 1}, "rank"),
        (HEAD, "bert", {"num_labels": 1, "problem_type": "regression"}, "classify"),
        (HEAD, "bert", {"num_labels": 3, "sentence_transformers": {}}, "classify"),
    ],
)
def test_the_task_follows_from_the_model(tmp_path, auto, kind, options, task):
    model = tiny_tasks.model(auto, kind, **options)
    assert detecting.task_of(model) == detecting.task_of(tiny_tasks.save(tmp_path, model)) == task


def test_a_model_whose_transformer_has_a_folder_of_its_own_takes_texts(tmp_path):
    first = {"path": "0_Transformer", "type": "sentence_transformers.models.Transformer"}
    tiny_tasks.write_json(tmp_path / "modules.json", [first])
    assert not detecting.takes_images(tmp_path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tiny_tasks.model(transformers.AutoModelForMaskedLM), 'BertForMaskedLM is no embedder.*task="embed"'),
        (lambda: tiny_tasks.model(HEAD), "give tokenizer="),
        (lambda: torch.nn.Linear(2, 2), "Linear is no model of transformers"),
        (lambda: 3, "expected a model, its name or its folder, got 3"),
    ],
)
def test_what_has_no_task_is_refused(make, message):
    with pytest.raises(ExportError, match=message):
        tasks.export(make())
