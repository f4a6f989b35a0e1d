"""What a turn tells the operator: its usage, and its errors."""

import itertools
import math
import traceback

from ._link import Line

_MAX_MODEL_BYTES = 200
_MAX_AMOUNT = 2**53 - 1
# The server keeps less than this of an error, from both ends.
_KEPT_AT_EACH_END = 10_000


def usage_line(
    model: str, input_tokens: int | None, output_tokens: int | None, cost: float | None
) -> Line:
    """Refuses here what the server would fail the task for."""
    if not isinstance(model, str):
        raise TypeError(f"model is a name, but got {type(model).__name__}.")
    if not model.isprintable() or len(model.encode()) > _MAX_MODEL_BYTES:
        raise ValueError(f"model must be one line of at most {_MAX_MODEL_BYTES} bytes.")
    line: Line = {"type": "usage", "model": model}
    line["inputTokens"] = _whole("input_tokens", input_tokens)
    line["outputTokens"] = _whole("output_tokens", output_tokens)
    return line | {"cost": _amount("cost", cost)}


def describe(error: BaseException) -> Line:
    """The fields of a line that says what went wrong."""
    whole = first = traceback.TracebackException.from_exception(error)
    # A group's own words are the same whatever went wrong in it.
    while inner := getattr(first, "exceptions", None):
        first = inner[0]
    # A syntax error's place comes before its name, indented.
    words = itertools.dropwhile(lambda line: line.startswith(" "), first.format_exception_only())
    return {"error": _ends("".join(words)), "traceback": _ends("".join(whole.format()))}


def _amount(name: str, given: float | None) -> float:
    if given is None:
        return 0
    if isinstance(given, str | bytes) or not hasattr(given, "__float__"):
        raise TypeError(f"{name} is a number, but got {type(given).__name__}.")
    if not (math.isfinite(given) and 0 <= given <= _MAX_AMOUNT):
        raise ValueError(f"{name} must be a finite number, zero or more, but is {given}.")
    return float(given)


def _whole(name: str, given: int | None) -> int:
    amount = _amount(name, given)
    if amount != int(amount):
        raise ValueError(f"{name} must be a whole number, but is {given}.")
    return int(amount)


def _ends(text: str) -> str:
    if len(text) > 2 * _KEPT_AT_EACH_END:
        text = text[:_KEPT_AT_EACH_END] + text[-_KEPT_AT_EACH_END:]
    return text.rstrip()
