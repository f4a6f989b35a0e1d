"""Plays the scenarios of the A2A Technology Compatibility Kit. See docs/conformance.md.

The kit chooses what an agent must do by how a message's id starts.
"""

import asyncio

from taskkeep import Ending, Part, Turn, data, file, link, run

REPORT = file(b"Generated file content", "output.txt", "text/plain")

# The chunks that each scenario expects. Of two prefixes that match, the longer comes first.
OUTPUTS: dict[str, list[str | Part]] = {
    "tck-artifact-text": ["Generated text content"],
    "tck-artifact-file-url": [link("https://example.com/output.txt", "output.txt", "text/plain")],
    "tck-artifact-file": [REPORT],
    "tck-artifact-data": [data({"key": "value", "count": 42})],
    "tck-stream-001": ["Stream hello from TCK"],
    "tck-stream-003": ["Stream task lifecycle"],
    "tck-stream-ordering-001": ["Ordered output"],
    "tck-stream-artifact-text": ["Streamed text content"],
    "tck-stream-artifact-file": [REPORT],
    "tck-stream-artifact-chunked": ["chunk-1 ", "chunk-2"],
}


async def agent(turn: Turn) -> Ending:
    asks_for = turn.message["messageId"].startswith
    if asks_for("tck-message-response"):
        return turn.reply("Direct message response")
    if asks_for("tck-input-required"):
        return turn.ask("What next?")
    if asks_for("tck-reject-task"):
        return turn.reject("rejected")
    if asks_for("test-resubscribe-message-id"):
        await turn.status("Taking a while")
        await asyncio.sleep(4)

    chunks = next((chunks for prefix, chunks in OUTPUTS.items() if asks_for(prefix)), [])
    for number, chunk in enumerate(chunks, 1):
        await turn.artifact("output", chunk, append=number > 1, last=number == len(chunks))
    return turn.complete() if chunks else turn.complete("Hello from TCK")


if __name__ == "__main__":
    run(agent, style="hybrid")
