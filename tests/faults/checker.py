"""Holds what clients and webhook receivers saw against the promises.

Each function yields (promise, problem) pairs.
"""

import hashlib
import json
from collections import Counter

from harness import state, text

from .agent import chunk
from .job import TERMINAL, status_of

PLANNED = {"completed": "complete", "failed": "fail", "rejected": "reject"}


def digest(task):
    return hashlib.sha256(json.dumps(task, sort_keys=True).encode()).digest()


def _view(task):
    """What a fold can know of a task: updates do not carry the history."""
    return task["status"], {item["artifactId"]: item["parts"] for item in task.get("artifacts", [])}


def _views(log):
    """The task after each event."""
    for _, event in log:
        if "task" in event:
            status, artifacts = _view(event["task"])
        elif "statusUpdate" in event:
            status = event["statusUpdate"]["status"]
        else:
            update = event["artifactUpdate"]
            name, parts = update["artifact"]["artifactId"], update["artifact"]["parts"]
            artifacts = {
                **artifacts,
                name: artifacts.get(name, []) + parts if update.get("append") else parts,
            }
        yield status, artifacts


def _has_ended(event):
    return bool(status_of(event)) and state(status_of(event)) in TERMINAL


def check_job(job):
    if job.trouble:
        yield job.trouble
        return
    openings = [*job.tasks, *(stream[0][1]["task"] for stream in job.streams)]
    if any(task["id"] != job.id for task in openings):
        yield "P6", "one message made two tasks"
    elif not job.log:
        yield "P3", "the task had ended, and runs again"
    else:
        yield from _check_sightings(job)
        yield from _check_answers(job)
        yield from _check_ending(job)


def _check_sightings(job):
    views = list(_views(job.log))
    if views[-1] != _view(job.final):
        yield "P5", "the events do not fold to what GetTask gives"
    if any(_has_ended(event) for _, event in job.log[:-1]):
        yield "P3", "an event follows the end"
    for task in job.tasks:
        if state(task) in TERMINAL and task != job.final:
            yield "P3", f"it was {state(task)}, and has changed"
        elif _view(task) not in views:
            yield "P1", "a reply showed a task that the log never gives"
    for stream in [job.log, *job.streams]:
        first = stream[0][0]
        if [number for number, _ in stream] != list(range(first, first + len(stream))):
            yield "P5", "a stream has a gap or a repeat"
        elif views[first - 1 : first] != [_view(stream[0][1]["task"])]:
            yield "P1", f"a stream opened with a task that is not the one of event {first}"
        yield from _compare(stream[1:], job.log)


def _compare(events, log):
    for number, event in events:
        if log[number - 1 : number] != [(number, event)]:
            yield "P3" if _has_ended(event) else "P1", f"event {number} is not the stored one"


def _check_answers(job):
    said = Counter(message["messageId"] for message in job.final["history"])
    if max(said.values()) > 1 or any(said[answer] for answer in job.refusals):
        yield "P6", "an answer counted twice, or was both taken and refused"
    if not all(said[answer] for answer in job.answers):
        yield "P1", "an answer is lost"
    sent = [message for message in job.final["history"] if message["role"] == "ROLE_USER"]
    if any(message["parts"][1:] != job.attachments for message in sent):
        yield "P1", "an attachment is lost or changed"
    if job.refusals and state(job.final) != "canceled":
        yield "P4", "an open question could not be answered"


def _check_ending(job):
    whole = "".join(chunk(at, n) for at, stage in enumerate(job.plan) for n in range(stage[0]))
    output = "".join(text(artifact) for artifact in job.final.get("artifacts", []))
    if state(job.final) == "canceled":
        explained = job.cancels and whole.startswith(output)
    elif state(job.final) == "failed" and text(job.final["status"]["message"]) != "As planned.":
        explained = True
        yield "P9", f"it is {job.final['status']}, for the plan {job.plan}"
    else:
        explained = PLANNED[state(job.final)] == job.plan[-1][2] and output == whole
    if not explained:
        yield "P7", f"it is {job.final['status']} with {output!r}, for the plan {job.plan}"


def check_steps(notes):
    """`notes` are the agent's: what happened, to which step, in which attempt."""
    notes = [(what, step, int(attempt)) for what, step, attempt in map(str.split, notes)]
    stored = {step: attempt for what, step, attempt in reversed(notes) if what == "stored"}
    for what, step, attempt in notes:
        if what == "ran" and attempt > stored.get(step, attempt):
            yield step, "P10", f"it was stored in attempt {stored[step]}, and ran in {attempt}"


def _events_of(number, call):
    """The events in a webhook's call. Only appends are joined, and each of those is one part."""
    if not (update := call.get("artifactUpdate", {})).get("append"):
        return [(number, call)]
    artifact = update["artifact"]
    chunks = [{**update, "artifact": {**artifact, "parts": [part]}} for part in artifact["parts"]]
    return list(enumerate(({"artifactUpdate": it} for it in chunks), number + 1 - len(chunks)))


def check_webhook(calls, log):
    """A call may be repeated unchanged. Without the repeats, each event comes once and in order."""
    firsts = {}
    for number, call in calls:
        if firsts.setdefault(number, call) != call:
            yield "P5", f"its webhook got two different calls numbered {number}"
    events = [event for number, call in firsts.items() for event in _events_of(number, call)]
    numbers = [number for number, _ in events]
    if numbers != list(range(1, len(numbers) + 1)):
        yield "P5", f"its webhook got the events {numbers}"
    elif len(numbers) < len(log):
        yield "P2", f"its webhook got only {len(numbers)} of {len(log)} events"
    yield from _compare(events, log)


def check_store(tasks, finals):
    """At the end, each job has one task, which reads as it did. Yields each job's name first."""
    found = Counter()
    for task in tasks:
        name = task["history"][0]["messageId"]
        found[name] += 1
        if state(task) not in TERMINAL:
            yield name, "P2", f"a task is left {state(task)}"
        elif found[name] > 1:
            yield name, "P6", "one message made two tasks"
        elif name in finals and finals[name] != digest(task):
            yield name, "P3", "the task has changed since it ended"
    for name in finals.keys() - found.keys():
        yield name, "P1", "the task is lost"
