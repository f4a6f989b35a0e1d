"""What the test agents do. The same scenarios run on taskkeep and on the official Python SDK.

A scenario is named by the first word of the task's first message. It yields acts in the words of
the jsonl protocol, and two more: `gate` waits for a file, and `sleep` for a time.
"""

import base64
import json
from pathlib import Path

HOSTILE = "a\x1b]0;title\x07b\x1b[31;41mc\x9b2Jd\re"


def chunk(text, append=True, artifact="out"):
    return parts([{"text": text}], append, artifact)


def parts(content, append=False, artifact="out"):
    artifact = {"artifactId": artifact, "parts": content}
    return {"type": "artifact", "artifact": artifact, "append": append}


def raw(content, **fields):
    return {"raw": base64.b64encode(content).decode(), **fields}


def act(kind, text=None):
    return {"type": kind} if text is None else {"type": kind, "text": text}


def text_of(message):
    return "".join(part.get("text", "") for part in message["parts"])


def play(messages, attempt=1, credential=None):
    """The acts of one turn. `messages` are all of the client's, the latest last."""
    with Path("turns.log").open("a") as log:
        log.write(json.dumps(messages[-1]) + "\n")
    name, _, rest = text_of(messages[0]).partition(" ")
    answers = [text_of(message) for message in messages[1:]]
    match name:
        case "echo":
            yield chunk(rest, append=False)
        case "mirror":
            yield parts([{"text": json.dumps(messages[0])}])
        case "fail" | "reject":
            yield chunk("so far", append=False)
            yield act(name, rest)
            return
        case "reply" | "complete":
            yield act(name, rest)
            return
        case "ask":
            questions = rest.split("|")
            if not answers:
                yield chunk("draft", append=False)
            if len(answers) < len(questions):
                yield act("ask", questions[len(answers)])
                return
            yield chunk(" for " + " and ".join(answers))
        case "auth":
            if credential is None and not answers:
                yield act("need_auth", "Sign in to the CRM")
                return
            yield chunk(f"{len(credential)} characters" if credential else answers[0], append=False)
        case "gate":
            yield chunk("before\n", append=False)
            yield act("status", "at the gate")
            yield {"type": "gate", "path": rest}
            yield chunk("after\n")
        case "revise":
            yield chunk("kept, ", append=False)
            yield {"type": "checkpoint", "state": 1}
            yield chunk("first try\n" if attempt == 1 else "second try\n")
            yield {"type": "gate", "path": rest}
        case "count":
            for number in range(int(rest)):
                yield chunk(f"{number}\n", append=number > 0)
                yield {"type": "sleep", "seconds": 0.01}
        case "files":
            for number, filename in enumerate(json.loads(rest)):
                yield parts([raw(b"\xff%d" % number, filename=filename)], artifact=f"f{number}")
                yield parts([raw(b"end")], append=True, artifact=f"f{number}")
        case "binary":
            yield parts([raw(bytes(range(256)))])
        case "hostile":
            if not answers:
                yield act("status", HOSTILE)
                yield chunk(HOSTILE, append=False)
                yield chunk(HOSTILE, append=False, artifact=HOSTILE)
                yield parts([raw(b"x", filename=HOSTILE)], artifact="file")
            yield act("fail" if answers else "ask", HOSTILE)
            return
    yield act("complete")
