"""What can be wrong with a recording. A server answers these otherwise than a failure of its own."""

from rushlight.errors import RunError


class AudioError(RunError):
    """A recording is missing, damaged or empty, or is no audio."""


class AudioTooLongError(AudioError):
    """A recording is longer than `max_seconds`."""


def check_length(seconds: float, max_seconds: float | None) -> None:
    if max_seconds is not None and seconds > max_seconds:
        raise AudioTooLongError(f"the recording is longer than the limit of {max_seconds:g} seconds")
