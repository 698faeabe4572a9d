"""The tables of metadata.fbs, which explains them."""

from dataclasses import field
from enum import IntEnum

from rushlight.schema.fields import I32, I64, U32, FlatTable

KEY = "rushlight/metadata"
IDENTIFIER = b"RM00"
VERSION = 6


class GuardOp(IntEnum):
    CONSTANT = 0
    INPUT_SIZE = 1
    INPUT_VALUE = 2
    ADD = 3
    MUL = 4
    FLOOR_DIV = 5
    MOD = 6
    MINIMUM = 7
    MAXIMUM = 8
    EQ = 9
    NE = 10
    LT = 11
    LE = 12
    AND = 13
    OR = 14
    NOT = 15


class GuardStep(FlatTable):
    op: GuardOp = GuardOp.CONSTANT
    a: I64 = 0
    b: I32 = 0


class Guard(FlatTable):
    text: str = ""
    steps: list[GuardStep] = field(default_factory=list)


class SizeRange(FlatTable):
    input: I32 = 0
    axis: I32 = 0
    min: I64 = 0
    max: I64 = 0


class TrainingBuffer(FlatTable):
    name: str = ""
    is_learned: bool = False


class MethodRecord(FlatTable):
    name: str = ""
    input_names: list[str] = field(default_factory=list)
    parameter_names: list[str] = field(default_factory=list)
    ranges: list[SizeRange] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    changed_inputs: list[I32] = field(default_factory=list)
    result_names: list[str] = field(default_factory=list)
    training_buffers: list[TrainingBuffer] = field(default_factory=list)
    frozen_weights: list[U32] = field(default_factory=list)


class Entry(FlatTable):
    key: str = ""
    value: str = ""


class Metadata(FlatTable):
    version: U32 = 0
    release: str = ""
    methods: list[MethodRecord] = field(default_factory=list)
    shared_arena: U32 = 0
    entries: list[Entry] = field(default_factory=list)
