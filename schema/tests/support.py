"""What the tests of every format share."""

import dataclasses
import re
from enum import IntEnum
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from rushlight.schema import fields

quick = settings(max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)


def tables(cls):
    """Any value of a table, with no NaN."""
    return st.builds(cls, **{field.name: _values(field) for field in fields.fields_of(cls)})


def _values(field):
    absent = field.default is None and field.default_factory is None
    return _of_kind(field.kind) | st.none() if absent else _of_kind(field.kind)


def _of_kind(kind):
    match kind:
        case fields.Scalar(enum=enum) if enum:
            return st.sampled_from(enum)
        case fields.Scalar("?"):
            return st.booleans()
        case fields.Scalar("f" | "d"):
            return st.floats(allow_nan=False, width=8 * fields.size_of(kind.code))
        case fields.Scalar(code):
            count = 256 ** fields.size_of(code)
            low = -count // 2 if code.islower() else 0
            return st.integers(low, low + count - 1) | st.sampled_from([low, low + count - 1, 0])
        case fields.Text():
            return st.text(max_size=9)
        case fields.Bytes():
            return st.binary(max_size=9)
        case fields.Table(cls):
            return tables(cls)
        case fields.Union(members):
            return st.one_of(*map(tables, members))
        case fields.Vector(element):
            return st.lists(_of_kind(element), max_size=3)


@st.composite
def damaged(draw, data):
    """`data` with a few bytes or words changed, and sometimes cut short."""
    out = bytearray(data)
    words = st.sampled_from([0, 1, 4, 8, len(data), 2**31 - 1, 2**31, 2**32 - 4, 2**32 - 1])
    patches = st.binary(min_size=1, max_size=2) | words.map(lambda word: word.to_bytes(4, "little"))
    random = draw(st.randoms(use_true_random=True))
    for patch in draw(st.lists(patches, min_size=1, max_size=4)):
        at = random.randrange(0, len(data) - 3, len(patch))
        out[at : at + len(patch)] = patch
    return bytes(out[: random.randrange(len(data))] if random.random() < 0.1 else out)


_SCALARS = {
    "?": "bool",
    "b": "byte",
    "B": "ubyte",
    "H": "ushort",
    "i": "int",
    "I": "uint",
    "q": "long",
    "Q": "ulong",
    "f": "float",
    "d": "double",
}


def declared_in_fbs(module):
    """The declarations of the .fbs file beside `module`, by name, each as a list of its members without spaces."""
    text = re.sub(r"//.*", "", Path(module.__file__).with_suffix(".fbs").read_text())
    found = {}
    for keyword, name, base, body in re.findall(r"\b(table|enum|union) (\w+)([^{]*)\{([^}]*)\}", text):
        members = [m for m in re.split("[,;]", re.sub(r"\s", "", body)) if m]
        if keyword == "enum":
            assert base == (" : short " if issubclass(getattr(module, name), fields.ShortEnum) else " : byte ")
            members = [m if "=" in m else f"{m}={code}" for code, m in enumerate(members)]
        found[name] = members
    return found, *re.search(r'file_identifier "(.*)";[\s\S]*root_type (\w+);', text).groups()


def declared_in_python(module):
    """The same for the module's dataclasses, enums and unions."""
    found, unions = {}, {}
    for name, thing in vars(module).items():
        members = getattr(thing, "__args__", ())
        if thing in (fields.Align, fields.FlatTable, fields.Choice):
            continue
        if fields.Choice in getattr(thing, "__bases__", ()):
            members = fields._kind_of(thing).members
        if members and all(map(dataclasses.is_dataclass, members)):
            found[name], unions[members] = list(map(_member, members)), name
        elif isinstance(thing, type) and issubclass(thing, IntEnum) and len(thing):
            found[name] = [f"{member.name}={member.value}" for member in thing]
        elif isinstance(thing, type) and issubclass(thing, fields.FlatTable) and ":" not in _member(thing):
            found[name] = [
                f"{field.name}:{_spelled(field.kind, unions)}" + (f"={field.default}" if field.default else "")
                for field in fields.fields_of(thing)
            ]
    return found


def _member(cls):
    """A subclass of a table is another tag for that table."""
    is_table = cls.__base__ is fields.FlatTable or fields.Choice in cls.__base__.__bases__
    return cls.__name__ if is_table else f"{cls.__name__}:{cls.__base__.__name__}"


def _spelled(kind, unions):
    match kind:
        case fields.Scalar(code, enum):
            return enum.__name__ if enum else _SCALARS[code]
        case fields.Text():
            return "string"
        case fields.Bytes(alignment):
            return "[ubyte]" + (f"(force_align:{alignment})" if alignment > 1 else "")
        case fields.Table(cls):
            return cls.__name__
        case fields.Union(members):
            return unions[members]
        case fields.Vector(element):
            return f"[{_spelled(element, unions)}]"
