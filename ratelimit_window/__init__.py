"""Exact sliding-window rate limits for Django."""

from .decorators import ratelimit
from .engine.decision import Decision
from .limit import Limit
from .quotas import ausage, usage
from .request.proxies import client_address

__all__ = ["Decision", "Limit", "ausage", "client_address", "ratelimit", "usage"]
