"""Keeps a graph's state in the task's checkpoint, so that there is no second database."""

import base64
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command

from taskkeep import Turn

Journal = list[tuple[str, str]]


class TaskSaver(InMemorySaver):
    """Journals what LangGraph stores, and replays the journal in the next turn or attempt."""

    def __init__(self, turn: Turn) -> None:
        super().__init__()
        self.turn = turn
        self.journal: Journal = list(turn.checkpoint or [])
        for kind, encoded in self.journal:
            method, where, *arguments = self.serde.loads_typed((kind, base64.b64decode(encoded)))
            store = self.put if method == "put" else self.put_writes
            store({"configurable": where}, *arguments)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self.record("put", config, checkpoint, metadata, new_versions)
        await self.turn.save(self.journal)
        return self.put(config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.record("put_writes", config, list(writes), task_id, task_path)
        self.put_writes(config, writes, task_id, task_path)

    def record(self, method: str, config: RunnableConfig, *arguments: Any) -> None:
        keys = ("thread_id", "checkpoint_ns", "checkpoint_id")
        where = {key: config["configurable"].get(key) for key in keys}
        kind, encoded = self.serde.dumps_typed([method, where, *arguments])
        self.journal.append((kind, base64.b64encode(encoded).decode()))


async def advance(graph: StateGraph[Any], turn: Turn, start: Any) -> tuple[dict[str, Any], Journal]:
    """Runs the graph to its end or next interrupt. Returns its state, and the checkpoint."""
    if turn.resumed:
        given = None  # A crashed attempt has stored the input already.
    elif turn.reason == "start":
        given = start
    else:
        given = Command(resume=turn.text)
    saver = TaskSaver(turn)
    config: RunnableConfig = {"configurable": {"thread_id": turn.task_id}}
    state = await graph.compile(checkpointer=saver).ainvoke(given, config, durability="sync")
    return state, saver.journal
