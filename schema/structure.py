"""How a method's flat inputs and outputs nest, from either of the format's two syntaxes."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

MAX_DEPTH = 100


class Structure(NamedTuple):
    kind: type | None  # tuple, list or dict; None for a leaf
    children: tuple["Structure", ...] = ()
    keys: tuple[Any, ...] = ()

    def count_leaves(self) -> int:
        return 1 if self.kind is None else sum(child.count_leaves() for child in self.children)

    def paths(self) -> Iterator[tuple[Any, ...]]:
        """The keys and positions that lead to each leaf."""
        if self.kind is None:
            yield ()
        for key, child in zip(self.keys or range(len(self.children)), self.children, strict=True):
            yield from ((key, *path) for path in child.paths())

    def result_names(self) -> list[str]:
        """Such as "logits" and "hidden_states.0". None has a name unless all are under keys of their own."""
        names = [".".join(map(str, path)) for path in self.paths()]
        return names if len(set(names)) == len(names) and all(name and not name[0].isdigit() for name in names) else []

    def output_names(self, count: int) -> list[str]:
        """For that many outputs, which end in the leaves. One with no name of its own is output<i>."""
        keys = self.result_names() if self.count_leaves() <= count else []
        return [*(f"output{index}" for index in range(count - len(keys))), *keys]

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child.build(leaves) for child in self.children]
        return dict(zip(self.keys, items, strict=True)) if self.kind is dict else self.kind(items)

    def flatten(self, value: Any, path: str) -> Iterator[tuple[str, Any]]:
        """Yields each leaf of `value`, which `path` names, with its path. Raises TypeError if it nests otherwise."""
        if self.kind is None:
            yield path, value
            return
        if not isinstance(value, Mapping) and dataclasses.is_dataclass(value):
            items = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            value = {name: item for name, item in items.items() if item is not None or name in self.keys}
        if self.kind is dict:
            if not isinstance(value, Mapping) or set(value) != set(self.keys):
                raise TypeError(
                    f"expected {path} to be a mapping with the keys {list(self.keys)}, got {_outline(value)}"
                )
        elif not isinstance(value, list | tuple) or len(value) != len(self.children):
            raise TypeError(f"expected {path} to be a sequence of {len(self.children)}, got {_outline(value)}")
        fields = getattr(value, "_fields", ()) if isinstance(value, tuple) else ()
        for key, child in zip(self.keys or range(len(self.children)), self.children, strict=True):
            yield from child.flatten(value[key], f"{path}.{fields[key]}" if fields else f"{path}[{key!r}]")


LEAF = Structure(None)


def flat(count: int) -> Structure:
    return Structure(tuple, (LEAF,) * count)


def parse(text: str) -> Structure:
    """Raises ValueError if the text is in neither syntax."""
    try:
        if text.startswith("["):
            return _from_json(json.loads(text)[1], 0)
        tokens = iter(_COMPACT_TOKEN.findall(text))
        return _from_compact(next(tokens), tokens, 0)
    except (TypeError, LookupError, AttributeError, RecursionError, StopIteration) as error:
        raise ValueError(f"not a structure: {error!r}") from error


def _outline(value: object) -> str:
    if isinstance(value, Mapping):
        return f"the keys {list(value)}"
    return f"a sequence of {len(value)}" if isinstance(value, list | tuple) else type(value).__name__


def _node(kind: type, children: list[Structure], keys: list[Any]) -> Structure:
    if kind is dict and not len(set(keys)) == len(keys) == len(children):
        raise ValueError("a mapping needs one key for each item")
    return Structure(kind, tuple(children), tuple(keys) if kind is dict else ())


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than {MAX_DEPTH}")


def _from_json(node: dict[str, Any], depth: int) -> Structure:
    _check_depth(depth)
    if node["type"] is None:
        return LEAF
    children = [_from_json(child, depth + 1) for child in node["children_spec"]]
    if node["type"] in ("builtins.tuple", "builtins.list", "collections.namedtuple"):
        return _node(list if node["type"] == "builtins.list" else tuple, children, [])
    # Mappings and model output classes give their keys; other classes become tuples.
    keys = json.loads(node["context"]) if isinstance(node["context"], str) else node["context"]
    has_keys = isinstance(keys, list) and len(keys) == len(children) and all(isinstance(key, str | int) for key in keys)
    return _node(dict if has_keys else tuple, children, keys)


# A node's head with its counts, a leaf, a key with its colon, or a closing bracket.
_COMPACT_TOKEN = re.compile(r"(?:[TLDN]|C\([^()]{0,200}\))[\d#]+\(|\$|'[^']*':|-?\d{1,19}:|\)")


def _from_compact(token: str, tokens: Iterator[str], depth: int) -> Structure:
    _check_depth(depth)
    if token == "$":
        return LEAF
    kind = {"T": tuple, "N": tuple, "C": tuple, "L": list, "D": dict}[token[0]]
    children: list[Structure] = []
    keys: list[str | int] = []
    while (token := next(tokens)) != ")":
        if token.endswith(":"):
            keys.append(token[1:-2] if token.startswith("'") else int(token[:-1]))
        else:
            children.append(_from_compact(token, tokens, depth + 1))
    return _node(kind, children, keys)
