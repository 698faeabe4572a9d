import codecs
import concurrent.futures
import importlib.util
import json
import pickle
import sys

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import rushlight
from rushlight import ExportError, LoadError, RunError, tasks
from rushlight.tasks.tests import tiny_tasks
from rushlight.tasks.tests.tiny_tasks import CONTEXT, TEXTS, WIDTH
from rushlight.text.tests import tiny_models

MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def assert_same(task, library, texts=TEXTS, **options):
    expected = np.stack([library.encode(text, **options) for text in texts])
    np.testing.assert_allclose(task.embed(texts, **options), expected, rtol=0, atol=2e-5 * abs(expected).max())


def exported(source, **options):
    return tasks.load(tasks.export(source, **options).buffer)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_tasks.embedder(tmp_path_factory.mktemp("my models"))


@pytest.fixture(scope="module")
def library(folder):
    return SentenceTransformer(str(folder))


@pytest.fixture(scope="module")
def program(folder):
    return tasks.export(folder, metadata={"owner": "me"})


@pytest.fixture(scope="module")
def task(program):
    return tasks.load(program.buffer)


def test_vectors_are_the_librarys(task, library, program):
    assert (task.task, task.width, task.context) == ("embed", WIDTH, CONTEXT)
    assert rushlight.load(program.buffer).metadata["owner"] == "me"
    assert_same(task, library)
    assert_same(task, library, prompt_name="query")
    assert_same(task, library, prompt="a cat: ")
    expected = library.encode(TEXTS, truncate_dim=5, normalize_embeddings=True)
    np.testing.assert_allclose(task.embed(TEXTS, dimensions=5, normalize=True), expected, atol=1e-5)


def test_any_number_of_texts_keep_their_order(task):
    alone = np.concatenate([task.embed(text) for text in TEXTS])
    order = np.random.default_rng(0).integers(len(TEXTS), size=4200)
    np.testing.assert_allclose(task.embed(TEXTS[index] for index in order), alone[order], atol=1e-5)
    np.testing.assert_allclose(task.embed(np.array(TEXTS)), alone, atol=1e-5)
    none = task.embed([])
    assert (none.shape, none.dtype, alone.dtype) == ((0, WIDTH), np.float32, np.float32)


def test_the_caller_can_tell_what_was_cut(task):
    texts, usage = ["cat " * count for count in (0, CONTEXT - 2, CONTEXT - 1, 10**5)], tasks.Usage()
    vectors = task.embed(texts, usage=usage)
    assert usage == tasks.Usage([2, CONTEXT, CONTEXT, CONTEXT], [False, False, True, True])
    np.testing.assert_array_equal(vectors[1], vectors[3])
    with pytest.raises(RunError, match=f"input 2 has more than the {CONTEXT} tokens"):
        task.embed(texts, truncate=False)


def test_a_task_pickles(task):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(task)).embed(TEXTS), task.embed(TEXTS))


def test_threads_get_their_own_vectors(task):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(task.embed, TEXTS * 8))
    np.testing.assert_array_equal(results, [task.embed(text) for text in TEXTS * 8])


class DataFrame:
    """As that of pandas, it iterates over the names of its columns."""

    columns = ("text",)

    def __iter__(self):
        return iter(self.columns)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (b"cat", {}, "got bytes"),
        ({"cat": 1}, {}, "got dict"),
        (DataFrame(), {}, "got a whole DataFrame: give one column"),
        (np.array("cat"), {}, "got ndarray"),
        (None, {}, "got NoneType"),
        (["cat", float("nan")], {}, "text 1 to be a string, got float"),
        (["cat", "\ud800"], {}, "text 1 is not valid text"),
        ("cat", {"prompt_name": "passage"}, "no prompt 'passage'; the model has query, document"),
        ("cat", {"prompt_name": "query", "prompt": ""}, "not both"),
        ("cat", {"dimensions": WIDTH + 1}, f"from 1 to {WIDTH}"),
        ("cat", {"dimensions": 0}, f"from 1 to {WIDTH}"),
        ("cat", {"usage": {}}, "Usage, got dict"),
    ],
)
def test_a_wrong_argument_is_named(task, texts, options, message):
    with pytest.raises(RunError, match=message):
        task.embed(texts, **options)


def test_a_pooling_that_only_a_callers_prompt_shows_is_compared(unexported, tmp_path, monkeypatch):
    tiny_tasks.write_json(tiny_tasks.embedder(tmp_path) / "config_sentence_transformers.json", {})
    library = SentenceTransformer(str(tmp_path))
    library.set_pooling_include_prompt(False)
    monkeypatch.setattr("sentence_transformers.SentenceTransformer", lambda *arguments, **options: library)
    with pytest.raises(ExportError, match="another result for a caller's prompt"):
        unexported(tmp_path)


def test_another_task_says_what_the_file_is_for(task):
    with pytest.raises(RunError, match="for embedding texts, not for ranking documents: use `embed`"):
        task.rank("cat", TEXTS)


def test_a_file_with_no_task_or_a_damaged_one_is_refused(program):
    metadata = rushlight.load(program.buffer).metadata
    fields = json.loads(metadata["rushlight.task"])

    def load(metadata):
        return tasks.load(rushlight.export(torch.nn.ReLU(), torch.ones(1), metadata=metadata, verify=False).buffer)

    with pytest.raises(LoadError, match="takes tensors and has no task"):
        load({})
    with pytest.raises(LoadError, match="'paint', which needs a newer rushlight"):
        load({"rushlight.task": '{"task": "paint"}'})
    with pytest.raises(LoadError, match="rushlight.task entry is damaged"):
        load(metadata | {"rushlight.task": json.dumps(fields | {"batching": None})})


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_and_module(folder, tmp_path, include_prompt):
    stack = [
        modules.Transformer(str(folder)),
        modules.Pooling(WIDTH, tuple(MODES), include_prompt=include_prompt),
        modules.Dropout(0.5),
        modules.Dense(6 * WIDTH, 16, use_residual=True),
        modules.LayerNorm(16),
        modules.Dense(16, 16, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
    ]
    prompts = {"query": "the query: ", "short": "a "}
    library = SentenceTransformer(modules=stack, prompts=prompts, default_prompt_name="short", truncate_dim=12)
    library.save(str(tmp_path), create_model_card=False)
    task = exported(tmp_path if include_prompt else library)
    assert task.width == 12
    for options in {}, {"prompt_name": "query"}, {"prompt": ""}:
        assert_same(task, library, **options)


def test_older_files_join_their_poolings_in_the_librarys_order(unexported, tmp_path):
    flags = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens", "max_tokens", "cls_token"]
    tiny_tasks.embedder(tmp_path, [("Pooling", {f"pooling_mode_{flag}": True for flag in flags})])
    assert_same(unexported(tmp_path), SentenceTransformer(str(tmp_path)))


def test_lower_case_and_a_limit_need_no_library(unexported, tmp_path, monkeypatch):
    library = SentenceTransformer(str(tiny_tasks.embedder(tmp_path, do_lower_case=True, max_seq_length=9)))
    listing = tmp_path / "modules.json"
    listing.write_bytes(codecs.BOM_UTF8 + listing.read_bytes())
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "sentence_transformers", None)
        assert importlib.util.find_spec("sentence_transformers") is None
        task = unexported(tmp_path)
    assert task.context == 9
    assert_same(task, library)
    assert_same(unexported(library), library)
    np.testing.assert_array_equal(task.embed("CAT"), task.embed("cat"))


def test_a_decoder_that_pads_and_cuts_on_the_left(tmp_path):
    tokenizer = tiny_models.bytewise_tokenizer()
    tokenizer.pad_token, tokenizer.padding_side, tokenizer.truncation_side = tokenizer.eos_token, "left", "left"
    model = tiny_tasks.model(transformers.AutoModelForCausalLM, "qwen3", num_key_value_heads=1, head_dim=16)
    stack = [modules.Transformer(str(tiny_tasks.save(tmp_path, model, tokenizer))), modules.Pooling(WIDTH, "lasttoken")]
    library = SentenceTransformer(modules=stack)
    library.tokenizer.padding_side, library.tokenizer.truncation_side = "left", "left"
    library.max_seq_length = 600  # So that there is a method for long texts too.
    task, texts = exported(library), [*TEXTS, "The cat sat. " * 42, "A dog sat. " * 2000]
    np.testing.assert_allclose(task.embed(texts), library.encode(texts), atol=2e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("roberta", {"max_position_embeddings": 20}),
        ("t5", {"d_kv": 8, "d_ff": 16, "num_layers": 1}),
        ("convbert", {"embedding_size": WIDTH}),  # Its convolutions read the padding.
    ],
)
def test_a_bare_encoder_gets_the_mean(unexported, tmp_path, kind, options):
    tiny_tasks.save(tmp_path, tiny_tasks.model(kind=kind, **options), tiny_tasks.tokenizer())
    library, task = SentenceTransformer(str(tmp_path)), unexported(tmp_path, task="embed")
    library.max_seq_length = 19 if kind == "roberta" else CONTEXT
    assert task.context == library.max_seq_length
    assert_same(task, library)


@pytest.mark.parametrize("mode", ["int8", "auto"])
def test_quantized_vectors_stay_near(folder, task, mode):
    assert (exported(folder, quantize=mode).embed(TEXTS) * task.embed(TEXTS)).sum(1).min() > 0.995


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modules": [("LSTM", {})]}, "module sentence_transformers.models.LSTM can't be reproduced"),
        ({"modules": [("Pooling", {"pooling_mode": "median"})]}, "pooling mode 'median'"),
        ({"modules": [("Pooling", {"pooling_mode_sum": True})]}, "Pooling module's pooling_mode_sum=True"),
        ({"modules": []}, "none of its modules gives sentence_embedding"),
        ({"modules": [("Dense", {"in_features": 2, "out_features": 2})]}, "lacks the weights of its module 1_Dense"),
        (
            {"modules": [("Dense", {"in_features": 2, "out_features": 2, "activation_function": "os.getcwd"})]},
            "activation os.getcwd can't be reproduced",
        ),
        ({"query_length": 8}, "Transformer module's query_length=8"),
        ({"modality_config": {"message": {}}}, "chat template"),
    ],
)
def test_unknown_processing_is_refused_by_name(tmp_path, arguments, message):
    with pytest.raises(ExportError, match=message):
        tasks.export(tiny_tasks.embedder(tmp_path, **arguments))


def test_a_library_that_disagrees_stops_the_export(folder, monkeypatch):
    monkeypatch.setattr(modules.Normalize, "forward", lambda self, features: features)
    with pytest.raises(ExportError, match="sentence-transformers gives another result"):
        tasks.export(folder)


def test_a_tokenizer_with_more_than_its_json_is_refused():
    class Shouting(transformers.BertTokenizer):
        def __call__(self, text, *rest, **options):
            return super().__call__(text.upper(), *rest, **options)

    model = tiny_tasks.model()
    with pytest.raises(ExportError, match="Shouting does more"):
        tasks.export(model, tokenizer=Shouting(tiny_tasks.tokenizer().get_vocab(), do_lower_case=False))
    with pytest.raises(ExportError, match="split_special_tokens"):
        tasks.export(model, tokenizer=tiny_tasks.tokenizer(split_special_tokens=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "paint"}, "one of embed, rank"),
        ({"task": "rank"}, "is a SentenceTransformer, which is not for the task rank"),
        ({"labels": []}, "option labels is not for this model"),
        ({"max_sizes": {0: 2}}, "option max_sizes is not for this model"),
        ({"context": 513}, "a context of 5 to 512 tokens"),
    ],
)
def test_a_wrong_option_is_named(folder, options, message):
    with pytest.raises(ExportError, match=message):
        tasks.export(folder, **options)


def test_a_damaged_list_of_modules_is_not_taken_for_none(tmp_path):
    listing = tiny_tasks.embedder(tmp_path) / "modules.json"
    listing.write_text("[{")
    with pytest.raises(ExportError, match="cannot read modules.json"):
        tasks.export(tmp_path)
    listing.unlink()
    listing.symlink_to("absent")
    with pytest.raises(ExportError, match="cannot read modules.json"):
        tasks.export(tmp_path)


def test_layers_that_the_config_leaves_out_are_refused(tmp_path):
    tiny_tasks.embedder(tmp_path)
    config = (tmp_path / "config.json").read_text()
    tiny_tasks.model(num_hidden_layers=2).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(ExportError, match="leaves out, such as encoder.layer.1"):
        tasks.export(tmp_path)
