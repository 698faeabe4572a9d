import pytest

from rushlight import exir, tasks
from rushlight.tasks.images import ImageClassifier
from rushlight.tasks.record import read_fields
from rushlight.tasks.sources.comparing import eager_task
from rushlight.tasks.texts import Embedder, Ranker, TextClassifier


@pytest.fixture
def unexported(monkeypatch):
    """As `tasks.export` and `tasks.load`, but the network runs in torch: for the many cases that differ around it."""

    def keep(model, inputs=(), *, metadata, kwargs=None, **options):
        if kwargs is None:
            return eager_task(ImageClassifier, model, ["pixels"], metadata)
        kind = next(kind for kind in (Embedder, Ranker, TextClassifier) if kind.task == read_fields(metadata)["task"])
        return eager_task(kind, model["forward"], list(kwargs["forward"]), metadata)

    monkeypatch.setattr(exir, "export", keep)
    return tasks.export
