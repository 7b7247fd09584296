"""The few commands that counting needs, through Django's cache API or straight to memcached."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias

from django.core.cache import BaseCache

from ..base import StoreError

# (key, amount, seconds to live if the key is new)
Increment: TypeAlias = tuple[str, int, int]

_TRIES = 3  # a key may be deleted between its `add` and its `incr`
_MAX_REMEMBERED = 20_000
_INTEGER = 2  # the flag with which pymemcache marks a number


class Connection(Protocol):
    def exchange(self, increments: Sequence[Increment], keys: Sequence[str]) -> dict[str, Any]:
        """Make the increments and then read the keys. Gives the totals and the values found."""

    def decrement(self, key: str, amount: int) -> bool:
        """Says whether the key was there."""

    def set_many(self, values: dict[str, Any], life: int) -> None: ...

    def delete_many(self, keys: Sequence[str]) -> None: ...

    def close(self) -> None: ...


class ThroughDjango:
    """Any back end. Each increment is a round trip, and so is the read."""

    # Keys that most likely exist. A wrong guess only costs a round trip.
    _added: ClassVar[set[str]] = set()

    def __init__(self, cache: BaseCache) -> None:
        self._cache = cache

    def exchange(self, increments: Sequence[Increment], keys: Sequence[str]) -> dict[str, Any]:
        found = {key: self._increment(key, amount, life) for key, amount, life in increments}
        return found | self._cache.get_many(keys) if keys else found

    def decrement(self, key: str, amount: int) -> bool:
        with contextlib.suppress(ValueError):
            self._cache.decr(key, amount)
            return True
        return False

    def set_many(self, values: dict[str, Any], life: int) -> None:
        self._cache.set_many(values, life)

    def delete_many(self, keys: Sequence[str]) -> None:
        self._cache.delete_many(keys)

    def close(self) -> None:
        self._cache.close()  # pylibmc ignores this, and lets go of its socket only when dropped

    def _increment(self, key: str, amount: int, life: int) -> int:
        may_be_new = key not in self._added
        if len(self._added) >= _MAX_REMEMBERED:
            self._added.clear()
        self._added.add(key)
        for _ in range(_TRIES):
            if may_be_new and self._cache.add(key, amount, life):
                return amount
            with contextlib.suppress(ValueError):
                # A back end that hides its errors answers None, False or 0.
                if total := self._cache.incr(key, amount):
                    return total
            may_be_new = True
        raise StoreError("it keeps nothing")


class Pipelined:
    """One memcached server, by pymemcache. An exchange is a single round trip.

    pymemcache waits for each reply before it sends the next command, so we write these
    commands to its socket ourselves. The server runs a connection's commands in order.
    """

    def __init__(
        self,
        client: Any,
        make_keys: Callable[[Sequence[str]], list[str]],
        expiry: Callable[[int], float | None],
    ) -> None:
        self._client, self._make_keys, self._expiry = client, make_keys, expiry
        client._connect()
        self._replies = client.sock.makefile("rb")

    def exchange(self, increments: Sequence[Increment], keys: Sequence[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for _ in range(_TRIES):
            found |= self._round_trip(increments, keys)
            increments = [each for each in increments if each[0] not in found]
            if not increments:
                return found
        raise StoreError("it keeps nothing")

    def decrement(self, key: str, amount: int) -> bool:
        return self._client.decr(*self._make_keys([key]), amount, noreply=False) is not None

    def set_many(self, values: dict[str, Any], life: int) -> None:
        stored = dict(zip(self._make_keys(list(values)), values.values(), strict=True))
        self._client.set_many(stored, self._expiry(life), noreply=False)

    def delete_many(self, keys: Sequence[str]) -> None:
        self._client.delete_many(self._make_keys(keys), noreply=False)

    def close(self) -> None:
        self._replies.close()
        self._client.close()

    def _round_trip(self, increments: Sequence[Increment], keys: Sequence[str]) -> dict[str, Any]:
        commands = ""
        for key, amount, life in increments:
            [name] = self._make_keys([key])
            commands += f"add {name} {_INTEGER} {self._expiry(life)} 1\r\n0\r\n"
            commands += f"incr {name} {amount}\r\n"
        names = self._make_keys(keys)
        if names:
            commands += f"get {' '.join(names)}\r\n"
        self._client.sock.sendall(commands.encode())

        found: dict[str, Any] = {}
        read_line = self._replies.readline
        for key, _, _ in increments:
            if (line := read_line()) not in (b"STORED\r\n", b"NOT_STORED\r\n"):
                raise _unexpected(line)
            if (line := read_line()) != b"NOT_FOUND\r\n":
                found[key] = int(line)
        key_of = dict(zip(names, keys, strict=True))
        while names and (line := read_line()) != b"END\r\n":
            if not line.startswith(b"VALUE "):
                raise _unexpected(line)
            _, stored_as, flags, size = line.split()
            key = key_of[stored_as.decode()]
            value = self._replies.read(int(size) + 2)[:-2]
            if value.rstrip().isdigit():  # `decr` pads a number that has become shorter
                found[key] = int(value)
            else:
                found[key] = self._client.serde.deserialize(stored_as, value, int(flags))
        return found


def _unexpected(line: bytes) -> StoreError:
    return StoreError(f"memcached answered {line[:200]!r}" if line else "memcached hung up")
