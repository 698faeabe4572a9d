"""What exporting a language model needs, beyond a plain install."""

import importlib.metadata
import importlib.util
import re

OLDEST_TRANSFORMERS = 5, 4  # Before it, a cache was asked for its mask's sizes in another way.
_ADVICE = 'Install rushlight with its `export` extra: pip install ".[export]" in a checkout.'


def what_export_lacks() -> str | None:
    for name in "torch", "transformers":
        if importlib.util.find_spec(name) is None:
            return f"Exporting a language model needs {name}, which is not installed. {_ADVICE}"
    version = importlib.metadata.version("transformers")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TRANSFORMERS:
        oldest = ".".join(map(str, OLDEST_TRANSFORMERS))
        return f"Exporting a language model needs transformers {oldest} or newer, but {version} is installed. {_ADVICE}"
    return None
