"""Holds the manual's table of architectures to transformers. The table is the only list, so neither can drift."""

import os
import re
from pathlib import Path

import pytest

import rushlight
from rushlight import ExportError
from rushlight.text.record import read_record
from rushlight.text.tests.tiny_architectures import assert_gives_logits, build, export


def listed():
    """This target's share of the table: each `model_type`, with what the table says of its cache."""
    pages = "".join(path.read_text() for path in sorted(Path(os.environ["DOCS"]).glob("*.md")))
    table = pages.split("| Kind | `cache` | `model_type` |\n")[1].split("\n\n")[0]
    rows = [row.split("|")[2:4] for row in table.splitlines()[1:]]
    cases = [(name, cache.strip()) for cache, names in rows for name in re.findall(r"`([\w-]+)`", names)]
    part, parts = map(int, os.environ["PART"].split("/"))
    return cases[part::parts]


@pytest.mark.parametrize(("model_type", "cache"), listed())
def test_the_table_is_true(model_type, cache, tmp_path):
    model = build(model_type)
    model.save_pretrained(tmp_path)
    if cache == "Refused":
        with pytest.raises(ExportError, match=f"{type(model).__name__} can't be exported"):
            export(tmp_path)
        return
    module = rushlight.load(export(tmp_path).buffer)
    record = read_record(module.metadata)
    assert cache == f'`"{record.cache}"`' + (", token by token" if record.chunk == 1 else "")
    assert_gives_logits(module, model)
