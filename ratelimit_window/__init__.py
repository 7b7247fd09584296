"""Exact sliding-window rate limits for Django."""

from .decorators import ratelimit
from .engine.decision import Decision
from .limit import Limit

__all__ = ["Decision", "Limit", "ratelimit"]
