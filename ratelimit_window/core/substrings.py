"""Whether a text contains any of many others, in one step for each byte (Aho-Corasick)."""

from collections import deque
from collections.abc import Iterable
from typing import Any


class Substrings:
    """Ignores letter case. A state is a list that holds the next state for each kind of byte."""

    def __init__(self, values: Iterable[str]) -> None:
        words = [_folded(value) for value in values]
        # The bytes that are in no value share kind 0, which keeps the states small.
        kinds = {byte: kind for kind, byte in enumerate(set(b"".join(words)), 1)}
        self._kinds = bytes(kinds.get(byte, 0) for byte in range(256))
        self._found: list[Any] = []
        self._found += [self._found] * (len(kinds) + 1)  # no byte leads out of it
        self._start: list[Any] = []

        trie: dict[int, Any] = {}
        for word in sorted(words, key=len, reverse=True):  # so a word replaces those it begins
            *steps, last = word.translate(self._kinds)
            node = trie
            for kind in steps:
                node = node.setdefault(kind, {})
            node[last] = None

        # Where its word does not go on, a state acts as the state of its longest suffix does.
        waiting = deque([(trie, self._start, [self._start] * len(self._found))])
        while waiting:
            node, state, suffix = waiting.popleft()
            state += suffix
            for kind, child in node.items():
                if child is None or suffix[kind] is self._found:
                    state[kind] = self._found
                else:
                    state[kind] = []
                    waiting.append((child, state[kind], suffix[kind]))

    def found_in(self, text: str) -> bool:
        state = self._start
        for kind in _folded(text).translate(self._kinds):
            state = state[kind]
        return state is self._found


def _folded(text: str) -> bytes:
    return text.casefold().encode(errors="replace")
