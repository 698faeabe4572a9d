"""What the golden files of `rushlight.tasks` are asked, when they are written and in every later release."""

from pathlib import Path

import numpy as np

from rushlight import tasks

_TEXTS = ["Otters sleep in holts.", "Bread"]


def answer_of(path: Path) -> list[float]:
    """The file's stem says what it takes."""
    task, waves = tasks.load(path), np.sin(np.arange(16000, dtype=np.float32) ** 1.1 / 9)
    if task.task == "embed":
        return [float(x) for x in task.embed(_TEXTS, prompt_name="query").flat]
    if task.task == "rank":
        return [float(x) for x in task.rank("Where?", _TEXTS)]
    if task.task == "transcribe":
        swelling = waves * np.linspace(0, 0.5, len(waves), dtype=np.float32)
        return [*task.transcribe(swelling, rate=16000).segments[0].tokens[:3]]
    image = (waves[:7200].reshape(40, 60, 3) * 127 + 128).astype(np.uint8)
    labels = task.classify([image] if path.stem == "task-images" else _TEXTS)
    return [probability for own in labels for _, probability in sorted(own)]
