from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from django.apps import AppConfig, apps
from django.utils.translation import gettext_lazy as _


class RateLimitConfig(AppConfig):
    name = "ratelimit_window"
    verbose_name = _("Rate limits")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import checks, conf  # noqa: F401 - registers the checks
        from .auth import outcomes, passwords
        from .engine import drf
        from .groups import follow_renamed_groups
        from .records import follow_rule_names

        follow_renamed_groups()
        follow_rule_names()
        if apps.is_installed("django.contrib.auth"):
            passwords.follow_changes()
            outcomes.follow_back_ends()
        if find_spec("rest_framework"):
            # A default throttle is imported while the framework's view class is still being made.
            import_module("rest_framework.views")
            drf.install()
        if conf.guard_position() is not None:
            with suppress(ModuleNotFoundError):  # no Ninja, or only the build tool of that name
                import_module("ratelimit_window.contrib.ninja")  # so that a refusal finds its API
