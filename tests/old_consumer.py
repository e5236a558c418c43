"""A foreign consumer, which creates the group `crew` and reads one entry.

Usage: old_consumer.py REDIS_URL STREAM NAME. It never acknowledges the entry.
"""

import contextlib
import sys

from redis import Redis, ResponseError

_, url, stream, name = sys.argv
redis = Redis.from_url(url)
with contextlib.suppress(ResponseError):
    redis.xgroup_create(stream, "crew", id="0")
assert redis.xreadgroup("crew", name, {stream: ">"}, count=1)
