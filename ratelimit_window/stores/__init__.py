"""Where counters live. A custom store subclasses `Store`."""

from ..core import clock
from ..core.windows import NEVER, Charge, Refund, Verdict, Window
from .base import Counter, Status, Store, StoreError, StoreOptions

__all__ = [
    "NEVER",
    "Charge",
    "Counter",
    "Refund",
    "Status",
    "Store",
    "StoreError",
    "StoreOptions",
    "Verdict",
    "Window",
    "clock",
]
