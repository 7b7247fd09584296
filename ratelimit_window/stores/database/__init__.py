"""Counters in a table of the site's database. Read store.py first."""

from .store import DatabaseCacheStore, DatabaseStore

__all__ = ["DatabaseCacheStore", "DatabaseStore"]
