"""Tells what a file is from its first bytes. runtime/loader/file_kind.cpp does so for the runtime."""

import re

START_SIZE = 64

PROGRAM = "a .pte program"
DATA = "a .ptd file of weights or a checkpoint"
BUNDLE = "a .bpte bundled program"
ETDUMP = "an ETDump"
LFS_POINTER = "a Git LFS pointer"
TORCH = "a torch checkpoint"
ZIP = "a zip archive, such as a torch checkpoint"
PICKLE = "a pickle, such as an old torch checkpoint"
SAFETENSORS = "a safetensors file"
ONNX = "an ONNX model"
GGUF = "a GGUF model"
TFLITE = "a TensorFlow Lite model"
NPY = "a .npy array"
HTML = "an HTML page"

_PATTERNS = {
    PROGRAM: rb"....ET\d\d",
    DATA: rb"....FT01",
    BUNDLE: rb"....BP\d\d",
    ETDUMP: rb"....(....)?ED00",
    LFS_POINTER: rb"version https://git-lfs",
    TORCH: rb"PK\x03\x04.*\.pkl",
    ZIP: rb"PK\x03\x04",
    # The length of a JSON header, and then that header.
    SAFETENSORS: rb"....\0\0\0\0\{",
    PICKLE: rb"\x80[\x02-\x05]",
    # The field ir_version, and then the tag of another field of ModelProto.
    ONNX: rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
    GGUF: rb"GGUF",
    TFLITE: rb"....TFL3",
    NPY: rb"\x93NUMPY",
    HTML: rb"(?i:<!doctype html|<html)",
}
_EXPORT = "export the PyTorch model with rushlight.export"
_ADVICE = {
    LFS_POINTER: "fetch the file itself with `git lfs pull`",
    HTML: "its download may have failed",
    **dict.fromkeys([TORCH, PICKLE, SAFETENSORS, ONNX, GGUF, TFLITE], _EXPORT),
}


def kind_of(start: bytes | memoryview) -> str | None:
    return next((kind for kind, pattern in _PATTERNS.items() if re.match(pattern, start[:START_SIZE], re.DOTALL)), None)


def describe(start: bytes | memoryview) -> str | None:
    """The kind, and what to do about it, for a message to someone who expected a file of ours."""
    kind = kind_of(start)
    return f"{kind}; {_ADVICE[kind]}" if kind in _ADVICE else kind
