"""The system check for a Redis alias that cannot count."""

from typing import Any

from django.core import checks
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured, ValidationError

from .. import conf
from ..stores.base import StoreError
from ..stores.choice import store_class
from ..stores.redis import RedisStore
from ..stores.redis.alias import read_alias


@checks.register("ratelimit")
def check_redis(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        options = conf.get()
        if issubclass(store_class(options.store, options.cache), RedisStore):
            read_alias(caches.create_connection(options.cache))
    except (ImproperlyConfigured, ValidationError, ImportError):
        pass  # E001 and E002 report these
    except StoreError as error:
        hint = f'Correct CACHES["{options.cache}"], or set {conf.SETTING}["STORE"] to "local".'
        return [checks.Error(str(error), hint=hint, id="ratelimit_window.E030")]
    return []
