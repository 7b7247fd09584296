"""What a store is asked, and what it answers. All times are in milliseconds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

# Waits that are no length of time. Stores answer only the first.
NEVER = -1  # the cost is above the quota
UNAVAILABLE = -2  # the store is down and the limit says deny


@dataclass(slots=True, eq=False)
class Window:
    """One rate of one limit, with all that can be worked out before a request."""

    name: str
    quota: int
    period: int
    ban: int = 0
    # Group 0 is enforced: if one of its windows is full, nothing is charged.
    # A full window of any other group stops only that group's charges.
    group: int = 0

    # The rest is of no concern to stores.
    label: str = ""  # unique among a request's windows
    watch: bool = False
    forbids: bool = False  # it stands for a block rule, and has no counter
    advertised: bool = True
    on_store_error: str | None = None
    counts: Callable[[Any, Any], object] | None = None

    enforced: bool = field(init=False)
    prefix: str = field(init=False)
    policy: str = field(init=False)

    def __post_init__(self) -> None:
        self.enforced = not self.group
        self.label = self.label or self.name
        self.prefix = f"{self.name}:{self.period // 1000}:"
        self.policy = f'"{self.label}";q={self.quota};w={self.period // 1000}'


# Plain tuples, because a named one takes ten times as long to make.

# (window, client, cost). A cost of 0 checks the counter and adds nothing.
Charge: TypeAlias = tuple[Window, str, int]

# (used, wait, reset, stamp)
#   used:  the count, including this charge if it was made
#   wait:  0 if the cost fits, else the time until it will, or NEVER
#   reset: the time until the oldest slot leaves, 0 for an empty counter
#   stamp: the time at which the charge was booked, 0 if it was not
Verdict: TypeAlias = tuple[int, int, int, int]

Result: TypeAlias = tuple[Charge, Verdict]

# (charge, stamp)
Refund: TypeAlias = tuple[Charge, int]


def stopped_groups(charges: Sequence[Charge], verdicts: Sequence[Verdict]) -> set[int]:
    """The groups whose charges must not stand."""
    full = {
        charge[0].group for charge, verdict in zip(charges, verdicts, strict=True) if verdict[1]
    }
    return {charge[0].group for charge in charges} if 0 in full else full


def all_at_once(
    hit: Callable[[Charge, int, bool], Verdict], charges: Sequence[Charge], now: int, peek: bool
) -> list[Verdict]:
    """All or nothing, from hit(charge, now, peek), for a caller that has the counters to itself."""
    *others, last = charges
    verdicts = [hit(charge, now, True) for charge in others]
    if not peek and not any([verdict[1] for verdict in verdicts]):  # noqa: C419 - quicker
        # The usual case. The last needs no look first: if it is full, nothing is charged yet.
        verdicts.append(hit(last, now, False))
        if not verdicts[-1][1]:
            return [*[hit(charge, now, False) for charge in others], verdicts[-1]]
    else:
        verdicts.append(hit(last, now, True))
    if peek:
        return verdicts
    stopped = stopped_groups(charges, verdicts)
    return [
        # A full counter is hit too: that charges nothing, and starts its ban.
        hit(charge, now, False) if seen[1] or charge[0].group not in stopped else seen
        for charge, seen in zip(charges, verdicts, strict=True)
    ]
