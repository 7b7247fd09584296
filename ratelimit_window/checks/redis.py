"""The system check for a Redis alias that cannot count."""

from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured, ValidationError

from .. import conf
from ..stores.choice import store_class
from ..stores.redis import RedisStore
from ..stores.redis.alias import read_alias


@checks.register("ratelimit")
def check_redis(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        options = conf.get()
        chosen = store_class(options.store, options.cache)
    except (ImproperlyConfigured, ValidationError, ImportError):
        return []  # E001 and E002 report these
    if not issubclass(chosen, RedisStore) or not (problem := read_alias(options.cache).problem):
        return []
    hint = (
        f'Redis needs this package\'s "redis" extra and a valid CACHES["{options.cache}"]. '
        f'To count on this host instead, set {conf.SETTING}["STORE"] to "local".'
    )
    return [checks.Error(problem, hint=hint, id="ratelimit_window.E030")]
