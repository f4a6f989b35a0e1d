"""The answer to an `interrupt` that has no schema, which a graph may test as if it were a bool."""

import sys
from collections.abc import Callable
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from ._approvals import plain

_TAG = "__taskkeep_words__"


class Words(str):
    """The client's text. It is true only if it is a clear yes, so `if interrupt(...)` is safe."""

    __slots__ = ()

    def __bool__(self) -> bool:
        said = plain(self)
        if said not in ("yes", "no", ""):
            print(
                "An answer that is not a clear yes counts as false."
                " For an open question, pass response_schema=str to interrupt().",
                file=sys.stderr,
            )
        return said == "yes"


class KeepingWords(JsonPlusSerializer):
    """After a crash or a second question they would come back as a plain `str`, which is true."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return super().dumps_typed(_mapped(obj, _tagged))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _mapped(super().loads_typed(data), _untagged)


def _tagged(value: Any) -> Any:
    return {_TAG: str(value)} if isinstance(value, Words) else value


def _untagged(value: Any) -> Any:
    return Words(value[_TAG]) if type(value) is dict and value.keys() == {_TAG} else value


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        value = {key: _mapped(each, change) for key, each in value.items()}
    elif type(value) in (list, tuple):
        value = type(value)(_mapped(each, change) for each in value)
    return change(value)
