"""The contract that every store keeps. All times are in milliseconds."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from ..core.rates import MAX_QUOTA
from ..core.tasks import uninterrupted
from ..core.windows import Charge, Refund, Verdict, Window, stopped_groups

# Clients that start with this are the app's own bookkeeping, such as totals.
INTERNAL = "!"
RUNNING = INTERNAL + "running,"  # and a client: its requests that are still to be judged
WAITING = INTERNAL + "waiting,"  # and a client: the cost of those who wait for its quota

PROBE: Charge = (Window("store", MAX_QUOTA, 1000), INTERNAL + "probe", 1)

# An earlier answer of `Store.tenant`, for work that is done on its behalf outside its request.
pinned_tenant: ContextVar[str] = ContextVar("pinned_tenant", default="")


def is_site_wide(client: str) -> bool:
    """All tenants share the bookkeeping, except what counts a client's own requests."""
    return client.startswith(INTERNAL) and not client.startswith((RUNNING, WAITING))


class StoreError(Exception):
    """The store cannot answer. Wrap every error of a driver in this."""


@dataclass(frozen=True)
class StoreOptions:
    cache: str = "default"
    timeout: float = 0.25  # seconds
    namespace: str = ""  # set in a test run, which must see no counter but its own
    project: str = ""  # tells the projects on one host apart
    directory: str | None = None
    counters: int = 1_000_000
    observe: bool = False  # look at a running server's store; create none
    former_project: str = ""  # under which a local table of format 1 may lie


class Counter(NamedTuple):
    name: str
    period: int
    client: str
    quota: int  # as at the latest hit
    used: int
    wait: int  # until a cost of 1 fits


# What many counters share: their name, period and quota.
Kind: TypeAlias = tuple[str, int, int]
# Some counters, and how many more of each kind were left out.
Skimmed: TypeAlias = tuple[list[Counter], dict[Kind, int]]


@dataclass(frozen=True)
class Status:
    store: str
    location: str
    problem: str = ""  # empty while healthy
    note: str = ""
    counters: int | None = None
    capacity: int | None = None
    dropped: int | None = None  # live counters lost for want of room


class Store(ABC):
    """A counter is identified by its window's name and period, and its client."""

    # A worker remembers the refusals of a remote store for a moment, to spare it.
    remote = True
    pins_tenants = False  # it has tenants, and obeys `pinned_tenant`

    def __init__(self, options: StoreOptions) -> None:
        self.options = options

    @abstractmethod
    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        """Check the charges and make those whose group has room. A peek changes nothing.

        No counter occurs twice in one call. A full window with a ban starts that ban,
        unless the cost could never fit or nothing has been charged since the last ban began.
        A higher quota lifts the ban, and a shorter ban shortens it.
        """

    @abstractmethod
    def refund(self, refunds: Sequence[Refund]) -> None:
        """Take each charge out of the slot of its stamp; do nothing if that slot has left.

        A charge that is taken out lifts the counter's ban, which it helped to start.
        """

    @abstractmethod
    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        """Forget the counters and their bans."""

    @abstractmethod
    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        """Live counters, of one limit or all, in batches so that the reader can stop early.

        Leaves out INTERNAL clients. A batch may be empty; a counter may come twice.
        """

    @abstractmethod
    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        """(time until it leaves, count) for each live slot, oldest first."""

    @abstractmethod
    def status(self) -> Status:
        """Describe the store. A problem goes in the answer and is not raised."""

    def health(self) -> Status:
        """`status`, which may leave out the figures that take long to find."""
        return self.status()

    def skim(
        self, name: str | None, floors: Mapping[Kind, int], clients: Container[str]
    ) -> Iterator[Skimmed]:
        """`scan`, for a reader who wants only the fullest counters and those of some clients.

        A store may just count any other counter that has no wait and has used less than the
        floor of its kind. The reader raises the floors between batches.
        """
        return ((batch, {}) for batch in self.scan(name))

    def book(self, entries: Sequence[Refund]) -> list[int]:
        """Charge each cost now, whatever the quota or ban, and return the new stamps.

        With a stamp other than 0 the charge moves: it is refunded there in the same step.
        Otherwise a ban stays as it is. A count that can grow no further stays at its highest.

        This default hits under the largest quota. So it takes several calls, and lifts a ban.
        """
        stamps = []
        for (window, client, cost), old in entries:
            roomy = replace(window, quota=MAX_QUOTA, ban=0)
            [(used, wait, _, stamp)] = self.hit([(roomy, client, cost)])
            if wait and used < MAX_QUOTA:
                [(_, _, _, stamp)] = self.hit([(roomy, client, min(cost, MAX_QUOTA - used))])
            if old:
                self.refund([((window, client, cost), old)])
            self.hit([(replace(window, ban=0), client, 0)])  # so that `scan` has the real quota
            stamps.append(stamp)
        return stamps

    async def abook(self, entries: Sequence[Refund]) -> list[int]:
        return await uninterrupted(asyncio.to_thread(self.book, entries))

    async def ahit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        return await uninterrupted(asyncio.to_thread(self.hit, charges, peek))

    async def arefund(self, refunds: Sequence[Refund]) -> None:
        await uninterrupted(asyncio.to_thread(self.refund, refunds))

    def save_document(self, name: str, text: str, life: int) -> None:
        """Replace a document, and keep it for at least that long. All tenants share it.

        The name is letters, digits and hyphens. The text is ASCII, and under 500 KB.
        If a store leaves out this and `load_documents`, each host keeps its own documents.
        """
        raise NotImplementedError

    def load_documents(self, names: Sequence[str]) -> list[str | None]:
        """The text of each, or None."""
        raise NotImplementedError

    def tenant(self) -> str:
        """Where the same counter can mean several, as under a KEY_FUNCTION: which one it is now."""
        return ""

    def probe(self) -> None:
        """Raise StoreError unless all of the store takes writes."""
        self.hit([PROBE])

    def reachable(self, charges: Sequence[Charge]) -> bool:
        """During an outage: do these charges lie on servers that still work?"""
        return False

    def flush(self) -> None:  # noqa: B027 - optional
        """Called twice a second, off the request path, for writes that can wait."""

    def close(self) -> None:  # noqa: B027 - optional
        """Let go of sockets and files. Also runs in a forked child, so take no lock."""

    def all_or_nothing(self, charges: Sequence[Charge], verdicts: list[Verdict]) -> list[Verdict]:
        """For charges that were made one by one: refund those that must not stand."""
        stopped = stopped_groups(charges, verdicts)
        refunds = []
        for position, charge in enumerate(charges):
            used, wait, reset, stamp = verdicts[position]
            if stamp and charge[0].group in stopped:
                refunds.append((charge, stamp))
                verdicts[position] = used - charge[2], wait, reset if used > charge[2] else 0, 0
        if refunds:
            self.refund(refunds)
        return verdicts

    def problem(self) -> str:
        """What a probe finds wrong, for `status`."""
        try:
            self.probe()
        except StoreError as error:
            return str(error)
        return ""
