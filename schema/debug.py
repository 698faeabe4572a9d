"""The tables of debug.fbs, which explains them."""

from dataclasses import dataclass, field

from rushlight.schema.fields import I32

KEY = "rushlight/debug"
IDENTIFIER = b"RD00"


@dataclass(slots=True)
class Origin:
    module: str = ""
    module_type: str = ""
    file: str = ""
    line: I32 = 0


@dataclass(slots=True)
class NamedValue:
    value: I32 = 0
    name: str = ""
    origin: I32 = -1


@dataclass(slots=True)
class KeyedWeight:
    key: str = ""
    name: str = ""
    origin: I32 = -1


@dataclass(slots=True)
class MethodDebug:
    name: str = ""
    instruction_origins: list[I32] = field(default_factory=list)
    weights: list[NamedValue] = field(default_factory=list)


@dataclass(slots=True)
class DebugData:
    origins: list[Origin] = field(default_factory=list)
    methods: list[MethodDebug] = field(default_factory=list)
    keyed_weights: list[KeyedWeight] = field(default_factory=list)
