"""The store on memcached, or any cache whose `incr` is atomic."""

from .store import CacheStore

__all__ = ["CacheStore"]
