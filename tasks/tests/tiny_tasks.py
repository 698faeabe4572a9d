"""Random models of one layer for each task. Those that take a folder write it as the model's library would."""

import json
import string
from pathlib import Path

import torch
import transformers

CONTEXT = 24
WIDTH = 32
LABELS = ["bad", "fair", "good"]
WORDS = ["the", "cat", "dog", "sat", "on", "a", "mat", "query", "text", "short"]
TEXTS = [
    "The cat sat on a mat.",
    "dog",
    "",
    "A CAT, a dog " * 9,
    " Ünïcödé\t猫 [SEP] 🙂 ",
    "cat cat",
    "a dog sat",
    "mat",
]


def tokenizer(**options):
    """WordPiece, with capitals of their own."""
    letters = [*string.ascii_letters, *string.digits]
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *".,:",
        *letters,
        *(f"##{each}" for each in letters),
        *WORDS,
    ]
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    return transformers.BertTokenizer(vocabulary, **{"do_lower_case": False, "model_max_length": CONTEXT} | options)


def model(auto=transformers.AutoModel, kind="bert", **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    options = {"vocab_size": 300, "pad_token_id": 0, "initializer_range": 0.3, **sizes, **options}
    return auto.from_config(transformers.AutoConfig.for_model(kind, **options)).eval()


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))


def embedder(folder, modules=(("Pooling", {"pooling_mode": "mean"}), ("Normalize", None)), **transformer):
    """In the layout of sentence-transformers 2, which most published models have. It has the prompt "query"."""
    save(folder, model(), tokenizer())
    entries = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, config) in enumerate(modules, 1):
        path = f"{index}_{kind}"
        entries.append({"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"})
        if config is not None:
            write_json(
                Path(folder, path, "config.json"),
                config | {"word_embedding_dimension": WIDTH} if kind == "Pooling" else config,
            )
    write_json(Path(folder, "modules.json"), entries)
    write_json(Path(folder, "sentence_bert_config.json"), {"max_seq_length": CONTEXT, **transformer})
    write_json(Path(folder, "config_sentence_transformers.json"), {"prompts": {"query": "query: "}})
    return folder


def reranker(folder, **config):
    return save(folder, model(transformers.AutoModelForSequenceClassification, num_labels=1, **config), tokenizer())


def classifier(folder, **config):
    options = {"id2label": dict(enumerate(LABELS)), **config}
    return save(folder, model(transformers.AutoModelForSequenceClassification, **options), tokenizer())


def image_model(**options):
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    config = transformers.ResNetConfig(**{"id2label": dict(enumerate(LABELS)), **sizes, **options})
    return transformers.ResNetForImageClassification(config).eval()


def image_classifier(folder):
    return save(folder, image_model(), transformers.ConvNextImageProcessor(size={"shortest_edge": 32}))
