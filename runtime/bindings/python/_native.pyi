"""The C++ runtime, as the .cpp files of this folder bind it."""

from collections.abc import Callable
from typing import Any

class Files:
    def __init__(
        self, program: bytes | memoryview, data: list[bytes | memoryview], threads: int, keeps_pages: bool, /
    ) -> None:
        """`bytes` are a path, and a `memoryview` is a file's content. 0 threads is the default number."""
    def contents(self) -> list[bytes]:
        """Copies of the data files, and then of the program."""

class Instance:
    def methods(self) -> list[dict[str, Any]]:
        """The fields of a `Method`, for each."""
    def describe_values(self, method: str, /) -> tuple[list[Any], list[Any]]:
        """Each input's type or dtype, least sizes and largest sizes; the same for outputs, without the least."""
    def metadata(self) -> dict[str, str]: ...
    def reset(self) -> None: ...
    def seed(self, number: int, /) -> None: ...
    def snapshot(self) -> bytes: ...
    def restore(self, saved: memoryview, /) -> None: ...
    def suspend(self) -> tuple[bytes, Any]:
        """A snapshot, and the stream of random numbers."""
    def resume(self, saved: memoryview, stream: Any, is_trained: bool, /) -> None: ...
    def spawn(self) -> Instance: ...

class Engine:
    def metadata(self) -> dict[str, str]: ...
    def source(self) -> tuple[Any, list[int]] | None:
        """The dtype and the largest sizes of what the encoder takes, if there is one."""
    def usage(self) -> tuple[int, int, int, int, int]:
        """The fields of `CacheUsage`."""
    def start(
        self, prompt: list[int], source: Any, sampling: dict[str, Any], stops: list[int], guide: Any, speculate: bool, /
    ) -> Stream:
        """`source` is an array or None, and `sampling` replaces the model's settings. See guide.h for `guide`."""

class Stream:
    def read(self, into: list[Any], timeout: float, /) -> None:
        """Appends a token with its log-probability and the likeliest tokens, or else why there is no more."""
    def step(self, timeout: float, /) -> None: ...
    def is_ready(self) -> bool: ...
    def progress(self) -> tuple[int, int, int, float, float]:
        """The fields of `Progress`, without the first."""
    def close(self) -> None: ...

class ETDumpWriter:
    def __init__(self, detail: int, buffer_limit: int, /) -> None: ...
    def tracer(self) -> object:
        """A capsule for a run, which must not outlast the writer."""
    def etdump(self) -> bytes: ...
    def debug_buffer(self) -> bytes: ...

class Optimizer:
    @staticmethod
    def sgd(*settings: float) -> Optimizer:
        """lr, momentum, dampening, weight_decay, nesterov, maximize."""
    @staticmethod
    def adamw(*settings: float) -> Optimizer:
        """lr, beta1, beta2, eps, weight_decay, amsgrad, maximize."""

class Trainer:
    def __init__(self, instance: Instance, optimizer: Optimizer, max_grad_norm: float, /) -> None: ...
    def step(self, batch: object, timeout: float, tracer: object, /) -> Any:
        """See run.h."""
    def progress(self) -> tuple[int, float, float]:
        """The count of steps, the learning rate, and the last gradients' norm."""
    def set_lr(self, lr: float, /) -> None: ...
    def weights(self) -> dict[str, Any]: ...
    def save(self, path: bytes, /) -> None: ...
    def restore(self, path: bytes, weights_only: bool, /) -> None: ...

def load(files: Files, threads: int, memory_limit: int, only_check: bool, /) -> Instance: ...
def load_engine(files: Files, threads: int, memory_limit: int, cache_tokens: int, /) -> Engine: ...
def load_with_stand_ins(program: bytes, stand_ins: list[tuple[str, str, Callable[..., list[Any]]]], /) -> Instance:
    """Each is an operator's name, its signature, and a function that gives its outputs. Do not spawn the result."""

def kind_of_file(start: memoryview, /) -> tuple[str, str, str]: ...
def verify_checksum(file: memoryview, after_piece: Callable[[], object], /) -> None: ...
def check_replaceable(path: bytes, id: str, name: str, suffix: str, /) -> None: ...
def write_files(files: list[tuple[bytes, tuple[memoryview, ...]]], /) -> None: ...
def operators() -> dict[str, tuple[str, list[str]]]:
    """Each operator's signature, in the letters of runtime/core/kernel.h, and its dtypes."""

def call(name: str, arguments: tuple[object, ...], threads: int, seed: int | None, /) -> list[Any]:
    """Takes lists as tuples, and a dtype for each output. Returns the arguments that were written."""
