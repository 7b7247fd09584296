"""Exact sliding-window rate limits for Django."""

from .core.decision import Decision
from .decorators import ratelimit
from .standalone import Limit

__all__ = ["Decision", "Limit", "ratelimit"]
