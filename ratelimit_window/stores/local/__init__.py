"""The local store: one table for every process of a project on this host."""

from .store import LocalStore

__all__ = ["LocalStore"]
