"""Line diffs in n log n time. difflib's own matching is quadratic, and at worst cubic."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

import trio

_DEPTH = 4


def split_lines(text: str) -> list[str]:
    """With their endings. `str.splitlines` would also split at form feeds and the like."""
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])


def unified_diff(name: str, old_text: str | None, new_text: str) -> str:
    old, new = split_lines(old_text or ""), split_lines(new_text)
    rows = ["--- /dev/null\n" if old_text is None else f"--- a/{name}\n", f"+++ b/{name}\n"]
    for hunk in _Hunks(old, new).get_grouped_opcodes():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        rows.append(f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@\n")
        for action, old_from, old_to, new_from, new_to in hunk:
            if action == "equal":
                rows += [" " + line for line in old[old_from:old_to]]
            else:
                rows += ["-" + line for line in old[old_from:old_to]]
                rows += ["+" + line for line in new[new_from:new_to]]
    return "".join(
        row if row.endswith("\n") else row + "\n\\ No newline at end of file\n" for row in rows
    )


def common_runs(old: list[str], new: list[str]) -> list[Match]:
    """Runs of lines that the two share, in order."""
    runs: list[Match] = []
    for run in _runs(old, new, 0, 0, _DEPTH):
        last = runs[-1] if runs else None
        if last and (last.a + last.size, last.b + last.size) == (run.a, run.b):
            runs[-1] = Match(last.a, last.b, last.size + run.size)
        elif run.size:
            runs.append(run)
    return runs


class _Hunks(SequenceMatcher[str]):
    """difflib's grouping into hunks, on our matching."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._runs = [*common_runs(old, new), Match(len(old), len(new), 0)]

    def get_matching_blocks(self) -> list[Match]:
        return self._runs


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _runs(old: list[str], new: list[str], a: int, b: int, depth: int) -> Iterator[Match]:
    """A patience diff of lines that start at `a` and `b`: shared ends, then unique lines."""
    trio.from_thread.check_cancelled()
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    yield Match(a, b, head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    a, b = a + head, b + head
    if depth and old and new and (anchors := _anchors(old, new)):
        i = j = 0
        for next_i, next_j in [*anchors, (len(old), len(new))]:
            if i < next_i and j < next_j:
                yield from _runs(old[i:next_i], new[j:next_j], a + i, b + j, depth - 1)
            yield Match(a + next_i, b + next_j, int(next_i < len(old)))
            i, j = next_i + 1, next_j + 1
    yield Match(a + len(old), b + len(new), tail)


def _shared_start(old: list[str], new: list[str]) -> int:
    differing = (n for n, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest series of lines that each side has once, and both have in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    ends: list[int] = []  # For each length of series, the lowest place in `new` that ends one.
    before: dict[int, int] = {}
    old_place: dict[int, int] = {}
    for i, line in enumerate(old):
        if (j := places.get(line)) is not None:
            length = bisect_left(ends, j)
            old_place[j], before[j] = i, ends[length - 1] if length else -1
            ends[length : length + 1] = [j]
    series = []
    place = ends[-1] if ends else -1
    while place >= 0:
        series.append((old_place[place], place))
        place = before[place]
    return series[::-1]
