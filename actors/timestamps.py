"""Times as every protocol here writes them: ISO 8601 in UTC, to the millisecond."""

import time
from functools import lru_cache


def format_time(seconds: float) -> str:
    whole, microseconds = divmod(round(seconds * 1e6), 1_000_000)
    return f"{_to_the_second(whole)}.{microseconds // 1000:03}Z"


@lru_cache(16)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
