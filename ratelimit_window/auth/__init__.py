"""Limits on wrong passwords, wherever `authenticate()` is called."""

from .backend import LoginGuard, aattempts_left, attempts_left

__all__ = ["LoginGuard", "aattempts_left", "attempts_left"]
