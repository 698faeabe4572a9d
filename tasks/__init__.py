"""From texts, images and sound to answers. `export` needs torch and the model's library; the rest needs neither."""

from rushlight.tasks.exporting import export
from rushlight.tasks.loading import load
from rushlight.tasks.speech.errors import AudioError, AudioTooLongError
from rushlight.tasks.speech.transcript import Segment, Transcript
from rushlight.tasks.task import Task, Usage

__all__ = ["AudioError", "AudioTooLongError", "Segment", "Task", "Transcript", "Usage", "export", "load"]
