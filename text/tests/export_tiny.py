"""Writes tiny.pte, a random Llama, into the given folder."""

import sys
import tempfile
from pathlib import Path

from rushlight import text
from rushlight.text.tests import tiny_models

with tempfile.TemporaryDirectory() as folder:
    tiny_models.save("llama", folder)
    text.export(folder, context=32).save(Path(sys.argv[1], "tiny.pte"))
