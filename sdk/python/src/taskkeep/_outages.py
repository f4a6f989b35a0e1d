"""Tells a model's outage from its refusal, by what the providers' errors have in common."""

import math
import re
import sys
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any

from ._turn import Ending, Turn

# By name, since the package depends on none of the libraries that define them.
_PASSING = {
    "APIConnectionError",
    "ConnectionError",
    "IncompleteStreamError",
    "ModelConnectionError",
    "ModelRateLimitError",
    "ModelRequestTimeout",
    "ModelServerError",
    "ModelTimeoutError",
    "ModelUnavailableError",
    "TimeoutError",
    "TransportError",
}
_LONGEST_BACKOFF = 60
# The providers share no class of error for this.
_NO_KEY = re.compile(
    r"(?=.*api[_ -]?key)(?=.*(missing|must be set|not set|set the|did not find|could not resolve))",
    re.IGNORECASE | re.DOTALL,
)


class CutShort(ConnectionError):
    """A model's stream ended before its answer did."""


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it was raised from or holds as a group."""
    found = [error]
    for each in found:
        yield each
        inner = [each.__cause__, *getattr(each, "exceptions", ())]
        found += [one for one in inner if isinstance(one, BaseException) and one not in found]


def is_outage(error: BaseException) -> bool:
    if status := _status(error):
        return status in (408, 429) or status >= 500
    return any(cls.__name__ in _PASSING for each in causes(error) for cls in type(each).__mro__)


def postponed(turn: Turn, error: BaseException) -> Ending:
    """Runs the turn again when the provider says, or else after a time that doubles."""
    after = _retry_after(error)
    if after is None:
        after = _backoff(turn)
    cause = f"HTTP {status}" if (status := _status(error)) else "no complete answer"
    return turn.fail(f"The model is unavailable ({cause}).", retry=True, after=after)


def waiting_for_a_key(turn: Turn, error: BaseException) -> Ending | None:
    """Some clients miss their key only at the first call. The task then waits for a restart."""
    said = next((str(each) for each in causes(error) if _NO_KEY.match(str(each))), None)
    if said is None or _status(error):
        return None
    said = " ".join(said.split())
    print(f"Task {turn.task_id} waits for a restart with an API key: {said}", file=sys.stderr)
    return turn.fail("The agent has no API key.", retry=True, after=_backoff(turn))


def _backoff(turn: Turn) -> float:
    return float(min(2 ** (turn.attempt - 1), _LONGEST_BACKOFF))


def refusal(error: BaseException) -> str | None:
    """Why the provider refused, in words for the client, or None if the error is another kind."""
    status = _status(error)
    if status is None:
        return None
    # The provider's words for these may quote the key.
    if status in (401, 403):
        return f"The model refused the agent's API key (HTTP {status})."
    bodies: list[Any] = [getattr(each, "body", None) for each in causes(error)]
    said = next((b["message"] for b in bodies if isinstance(b, dict) and b.get("message")), None)
    return f"The model refused the request (HTTP {status})" + (f": {said!s:.300}" if said else ".")


def _status(error: BaseException) -> int | None:
    codes = (getattr(each, "status_code", None) for each in causes(error))
    return next((code for code in codes if isinstance(code, int) and code >= 400), None)


def _retry_after(error: BaseException) -> float | None:
    for each in causes(error):
        headers = getattr(getattr(each, "response", each), "headers", None) or {}
        if given := headers.get("retry-after"):
            return _seconds(given)
    return None


def _seconds(header: str) -> float | None:
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return seconds if math.isfinite(seconds) else None
