"""Publishes through Ackwell's script, for delays, ids and partitions. Copy it into your app."""

import uuid
from typing import Literal

from redis import Redis

WAIT_MS = 2000


class UnconfirmedError(Exception):
    """Too few replicas have the message. Publish it again with the same id."""


class Publisher:
    """`script` is what `ackwell script` prints. Each publish waits for `replicas` copies."""

    def __init__(self, redis: Redis, script: str, replicas: int = 0) -> None:
        self._redis, self._script, self._replicas = redis, redis.register_script(script), replicas

    def publish(
        self,
        stream: str,
        type_name: str,
        encoding: Literal["json", "msgpack"],
        payload: str | bytes,
        **options: str | int,
    ) -> bool:
        """Returns False if a message of this type and id was already published."""
        # With an id, a call that redis-py sends again is stored once.
        options.setdefault("id", uuid.uuid4().hex)
        args = [type_name, encoding, payload, *(item for pair in options.items() for item in pair)]
        status, value = self._call(stream, args)
        if status == "partition":
            status, _ = self._call(value, args)
        return status == "stored"

    def _call(self, key: str, args: list[str | bytes | int]) -> list[str]:
        # WAIT covers only the writes of its own connection.
        with self._redis.pipeline(transaction=False) as pipeline:
            self._script([key], args, pipeline)
            if self._replicas:
                pipeline.wait(self._replicas, WAIT_MS)
            reply, *replica_counts = pipeline.execute()
        if sum(replica_counts) < self._replicas:
            raise UnconfirmedError(key)
        return [item.decode() if isinstance(item, bytes) else item for item in reply]
