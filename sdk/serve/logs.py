"""A log that can hold no part of a request."""

import logging
import traceback

log = logging.getLogger("rushlight.serve")


class _Discreet(logging.Formatter):
    """An exception's message, or a library's, may quote a prompt. So these give only their kind and their place."""

    def format(self, record: logging.LogRecord) -> str:
        place = f"{record.levelname.lower()} from {record.name}, at {record.filename}:{record.lineno}"
        lines = [f"rushlight: {record.getMessage() if record.name == log.name else place}\n"]
        if record.exc_info and (kind := record.exc_info[0]):
            lines += [*traceback.format_tb(record.exc_info[2]), kind.__name__]
        return "".join(lines).rstrip()


def log_discreetly() -> None:
    """For every logger of the process."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Discreet())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
