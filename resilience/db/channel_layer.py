"""The channel layer for Redis, which carries live updates."""

from typing import Any

from channels_redis.core import RedisChannelLayer  # type: ignore[import-untyped]

_MEMBERSHIP_SECONDS = 60
_NEVER = 10**9


class ChannelLayer(RedisChannelLayer):  # type: ignore[misc]
    """A Redis channel layer whose group members expire by Redis's clock.

    The library uses the sender's clock, so a host that is a minute ahead would remove every
    listener.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, group_expiry=_NEVER)

    async def group_add(self, group: str, channel: str) -> None:
        key, redis = self._group_key(group), self.connection(self.consistent_hash(group))
        seconds, _ = await redis.time()
        await redis.zadd(key, {channel: seconds})
        await redis.zremrangebyscore(key, 0, seconds - _MEMBERSHIP_SECONDS)
        await redis.expire(key, _MEMBERSHIP_SECONDS)
