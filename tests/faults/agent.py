"""An agent that follows the plan in its task's first message, so that the right result is known.

A plan is a list of stages, one for each turn: [chunks, seconds between them, ending].
"""

import json
import os
import sys
import threading
import time

lock = threading.Lock()
stopped = set()


def send(*lines):
    with lock:
        sys.stdout.write("".join(json.dumps(line) + "\n" for line in lines))
        sys.stdout.flush()


def chunk(stage, number):
    return f"{stage}.{number} "


def take(turn, at, first, chunks, pace, ending):
    def line(kind, **fields):
        return {"type": kind, "turn": turn, **fields}

    for number in range(first, chunks):
        if pace:
            time.sleep(pace)
        if turn in stopped:
            return send(line("stopped"))
        artifact = {"artifactId": "output", "parts": [{"text": chunk(at, number)}]}
        saves = [line("checkpoint", state=[at, number + 1])] if number % 3 == 1 else []
        send(line("artifact", artifact=artifact, append=True), *saves)
    pause = {"checkpoint": [at + 1, 0]} if ending in ("ask", "wait") else {}
    send(line(ending, text="As planned.", seconds=0.05, **pause))


def main():
    send({"type": "ready", "protocol": 1, "slots": 12})
    for text in sys.stdin:
        line = json.loads(text)
        if line["type"] == "cancel":
            stopped.add(line["turn"])
        elif line["type"] == "turn":
            request = [*line["history"], line["message"]][0]
            at, first = line["checkpoint"] or (0, 0)
            chunks, pace, ending = json.loads(request["parts"][0]["text"])[at]
            arguments = (line["turn"], at, first, chunks, pace, ending)
            if pace:
                threading.Thread(target=take, args=arguments).start()
            else:
                take(*arguments)
    os._exit(0)


if __name__ == "__main__":
    main()
