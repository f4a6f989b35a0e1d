"""Stores a step's result or a checkpoint as JSON, with its types beside it.

The types are a list of `[path, class]`, innermost first. They are never inside the value, where a
client's JSON could name a class.
"""

import math
from typing import Any, NamedTuple

from ._content import round_trip
from ._kinds import put_together, take_apart

# Python can be set to read no integer of more than 640 digits.
_MAX_PLAIN_INT_BITS = 2000
# The server's limit.
_MAX_DEPTH = 64

_Path = list[str | int]


class Packed(NamedTuple):
    value: Any
    types: list[Any]

    def fields(self, value_field: str) -> dict[str, Any]:
        """As a line of the protocol has them."""
        if self.types:
            return {value_field: self.value, "types": self.types}
        return {value_field: self.value}


def pack(value: Any, what: str) -> Packed:
    """Raises a `TypeError` that names `what`, unless the value will come back as it is."""
    types: list[Any] = []
    path: _Path = []
    try:
        packed = Packed(_simplify(value, path, types), types)
        if types:
            _restore(*packed)
    except Exception as error:
        place = f", at {''.join(f'[{key!r}]' for key in path)}" if path else ""
        raise TypeError(f"{what} cannot be stored{place}: {error}.") from error
    return packed


def unpack(value: Any, types: Any, what: str) -> Any:
    """A new copy of what was packed."""
    try:
        return _restore(value, types or [])
    except Exception as error:
        raise TypeError(f"{what} cannot be restored: {error}.") from error


def _simplify(value: Any, path: _Path, types: list[Any]) -> Any:
    """After an error, `path` leads to the value that caused it."""
    cls = type(value)
    if value is None or cls is bool or _is_plain_text(value):
        return value
    if (cls is int and value.bit_length() <= _MAX_PLAIN_INT_BITS) or (
        cls is float and math.isfinite(value)
    ):
        return value
    if cls is list or (cls is dict and all(map(_is_plain_text, value))):
        if len(path) >= _MAX_DEPTH:
            path.clear()
            raise ValueError(f"it holds itself, or is nested more than {_MAX_DEPTH} deep")
        copy = value.copy()
        for key, item in enumerate(value) if cls is list else value.items():
            path.append(key)
            copy[key] = _simplify(item, path, types)
            path.pop()
        return copy
    name, simpler = take_apart(value)
    plain = _simplify(simpler, path, types)
    types.append([path.copy(), name])
    return plain


def _is_plain_text(value: Any) -> bool:
    """Half of a surrogate pair has no UTF-8."""
    if type(value) is not str:
        return False
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False


def _restore(value: Any, types: list[Any]) -> Any:
    root = [round_trip(value) if isinstance(value, list | dict) else value]
    for path, name in types:
        holder, key = root, 0
        for next_key in path:
            holder, key = holder[key], next_key
        holder[key] = put_together(name, holder[key])
    return root[0]
