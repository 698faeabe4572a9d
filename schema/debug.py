"""The tables of debug.fbs, which explains them."""

from dataclasses import field

from rushlight.schema.fields import I32, FlatTable

KEY = "rushlight/debug"
IDENTIFIER = b"RD00"


class Origin(FlatTable):
    module: str = ""
    module_type: str = ""
    file: str = ""
    line: I32 = 0


class NamedValue(FlatTable):
    value: I32 = 0
    name: str = ""
    origin: I32 = -1


class KeyedWeight(FlatTable):
    key: str = ""
    name: str = ""
    origin: I32 = -1


class MethodDebug(FlatTable):
    name: str = ""
    instruction_origins: list[I32] = field(default_factory=list)
    weights: list[NamedValue] = field(default_factory=list)


class DebugData(FlatTable):
    origins: list[Origin] = field(default_factory=list)
    methods: list[MethodDebug] = field(default_factory=list)
    keyed_weights: list[KeyedWeight] = field(default_factory=list)
