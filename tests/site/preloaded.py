"""For --preload: the store is open, and its threads run, before the workers fork."""

from ratelimit_window import Limit
from tests.site.servers import wsgi

Limit("1/s", name="at-import").hit()

__all__ = ["wsgi"]
