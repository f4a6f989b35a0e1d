"""A LangGraph checkpointer whose whole content is a list of records that a turn can store."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from ._graph_words import KeepingWords

Record = tuple[str, str, bytes]
"""A graph's namespace, and a call of the checkpointer as LangGraph serializes it."""

# LangGraph writes to these for a node that has not finished.
_UNFINISHED = {ERROR, INTERRUPT}


class RecordingSaver(InMemorySaver):
    def __init__(
        self,
        records: list[Record],
        thread: str,
        store: Callable[[str | None], Coroutine[Any, Any, None]],
        *,
        keep_all: bool,
    ) -> None:
        """`store` is called after each change, with the id of the node that has finished, if any.

        Only the latest checkpoint is kept, unless a channel is rebuilt from the earlier ones.
        """
        super().__init__(serde=KeepingWords())
        self.records = list(records)
        self._store, self._keep_all = store, keep_all
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        for _, kind, content in records:
            method, where, *arguments = self.serde.loads_typed((kind, content))
            getattr(super(), method)({"configurable": where | {"thread_id": thread}}, *arguments)

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        stored = self._put(*args, **kwargs)
        await self._store(None)
        return stored

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await self._store(self._put_writes(*args, **kwargs))

    # A subgraph that is run with `invoke` calls these two. They cannot wait for the store, since
    # the caller may be blocking the event loop.

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        stored = self._put(*args, **kwargs)
        asyncio.run_coroutine_threadsafe(self._store(None), self._loop)
        return stored

    def put_writes(self, *args: Any, **kwargs: Any) -> None:
        asyncio.run_coroutine_threadsafe(self._store(self._put_writes(*args, **kwargs)), self._loop)

    def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        versions = new_versions if self._keep_all else checkpoint["channel_versions"]
        record = self._record("put", config, checkpoint, metadata, versions)
        with self._lock:
            kept = [r for r in self.records if self._keep_all or not _is_outdated(r[0], record[0])]
            self.records = [*kept, record]
        return super().put(config, checkpoint, metadata, new_versions)

    def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> str | None:
        """Returns the node's id, if it has finished."""
        super().put_writes(config, writes, task_id, task_path)
        channels = {channel for channel, _ in writes}
        # An error is not kept: the node just runs again, and not every exception can be stored.
        if ERROR not in channels:
            record = self._record("put_writes", config, list(writes), task_id, task_path)
            with self._lock:
                self.records = [*self.records, record]
        return None if channels & _UNFINISHED else task_id

    def _record(self, method: str, config: RunnableConfig, *arguments: Any) -> Record:
        where = {key: config["configurable"].get(key) for key in ("checkpoint_ns", "checkpoint_id")}
        return where["checkpoint_ns"] or "", *self.serde.dumps_typed([method, where, *arguments])


def _is_outdated(namespace: str, newer: str) -> bool:
    """An outermost checkpoint also ends each subgraph's run, whose namespace has `:` and an id."""
    return namespace == newer or (not newer and ":" in namespace)
