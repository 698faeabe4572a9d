"""Writes tiny.pte, a random Llama, and t5.pte, a random T5, into the given folder."""

import sys
import tempfile
from pathlib import Path

from rushlight import text
from rushlight.text.tests import tiny_architectures, tiny_models

with tempfile.TemporaryDirectory() as folder:
    _, tokenizer = tiny_models.save("llama", folder)
    text.export(folder, context=32).save(Path(sys.argv[1], "tiny.pte"))
text.export(tiny_architectures.build("t5"), tokenizer=tokenizer, context=16).save(Path(sys.argv[1], "t5.pte"))
