"""Rules and overrides as operators store them."""

from collections.abc import Container
from typing import Any, TypeVar

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models, router
from django.db.models.signals import post_delete, post_migrate, post_save
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .core import clock
from .core.rates import format_duration, format_rates
from .engine import process
from .limits import definition
from .limits.registry import limits_in_code
from .request import clients
from .rules.conditions import split
from .rules.overrides import OVERRIDE_FIELDS, CompiledOverride, is_network
from .rules.rule import DATABASE, FIELDS, CompiledRule, exact_network, moment
from .rules.ruleset import compile_rule, settings_rules
from .rules.slips import slips
from .validation import check_name, for_field, invalid

M = TypeVar("M", bound=models.Model)


class Mode(models.TextChoices):
    ENFORCE = "enforce", _("Enforce")
    WATCH = "watch", _("Watch")
    OFF = "off", _("Off")


class NotifyingQuerySet(models.QuerySet[M]):
    """Bulk writes send no signal, so they tell the workers themselves."""

    @property
    def db(self) -> str:
        # Writes depend on what was just read, so a lagging replica will not do.
        return self._db or router.db_for_write(self.model)  # type: ignore[attr-defined]

    def update(self, **kwargs: Any) -> int:
        rows = super().update(**kwargs)
        self._announce()
        return rows

    def bulk_create(self, *args: Any, **kwargs: Any) -> list[M]:
        created = super().bulk_create(*args, **kwargs)
        self._announce()
        return created

    def _announce(self) -> None:
        process.this().rules_written(self.db)


class LinesField(models.TextField):
    """Text with one value on each line. It also takes a list, as `LIMITS` does."""

    def to_python(self, value: Any) -> Any:
        is_list = isinstance(value, list | tuple | set | frozenset)
        return "\n".join(split(value)) if is_list else super().to_python(value)

    def deconstruct(self) -> Any:
        name, _path, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs


class Rule(models.Model):
    name = models.SlugField(_("name"), max_length=definition.MAX_NAME, unique=True)
    description = models.TextField(_("description"), blank=True)
    mode = models.CharField(_("mode"), max_length=10, choices=Mode, default="enforce")
    action = models.CharField(
        _("action"),
        max_length=10,
        choices={"limit": _("Limit"), "allow": _("Allow"), "block": _("Block")},
        default="limit",
    )
    starts = models.DateTimeField(_("starts"), null=True, blank=True)
    expires = models.DateTimeField(_("expires"), null=True, blank=True)

    rate = models.CharField(_("rate"), max_length=200, blank=True)
    key = models.CharField(_("key"), max_length=200, default="ip")
    cost = models.PositiveIntegerField(_("cost"), default=1)
    count = models.CharField(
        _("count"),
        max_length=20,
        choices={
            "all": _("All requests"),
            "errors": _("Errors only"),
            "failed_logins": _("Failed logins only"),
        },
        default="all",
    )
    ban = models.CharField(_("ban"), max_length=30, blank=True)
    on_store_error = models.CharField(
        _("if the store is down"),
        max_length=10,
        choices={
            "local": _("Count on each host"),
            "allow": _("Let requests pass"),
            "deny": _("Refuse with a 503"),
        },
        blank=True,
    )

    path = LinesField(_("path"), blank=True)
    url_name = LinesField(_("URL name"), blank=True)
    method = models.CharField(_("methods"), max_length=100, blank=True)
    host = LinesField(_("host"), blank=True)
    networks = models.TextField(_("client networks"), blank=True)
    users = models.CharField(
        _("visitors"),
        max_length=10,
        choices={"anonymous": _("Anonymous only"), "signed_in": _("Signed in only")},
        blank=True,
    )
    # By name, so that this app needs no auth app and a rule means the same on every site.
    group = LinesField(_("group"), blank=True)
    # The database's default lets the earlier release write rows while a deploy is under way.
    user_agent = LinesField(_("user agent"), blank=True, default="", db_default="")
    query = LinesField(_("query parameter"), blank=True, default="", db_default="")
    header = LinesField(_("header"), blank=True, default="", db_default="")
    limits = LinesField(_("limits to lift"), blank=True, default="", db_default="")

    objects = NotifyingQuerySet["Rule"].as_manager()

    class Meta:
        verbose_name = _("rule")
        verbose_name_plural = _("rules")
        ordering = ("name",)
        permissions = (
            ("view_counters", "Can view live counters"),
            ("reset_counters", "Can reset counters"),
            ("block_clients", "Can block clients"),
        )

    def __str__(self) -> str:
        return self.name

    def compile(self, taken: Container[str] = (), **instead: object) -> CompiledRule:
        """Raises ValidationError for a rule that the workers would skip."""
        return compile_rule({n: getattr(self, n) for n in FIELDS} | instead, DATABASE, taken)

    def clean(self) -> None:
        stored = Rule.objects.filter(pk=self.pk).values(*FIELDS).first() if self.pk else None
        errors = slips(vars(self), stored or {})
        try:
            self.normalise(taken_names(), group_names())
            self._check_lifts()
        except ValidationError as error:
            errors = error.update_error_dict(errors)
        if errors:
            raise ValidationError(errors)

    def _check_lifts(self) -> None:
        if self.limits:
            known = liftable_names(Rule.objects.exclude(pk=self.pk))
            with for_field("limits"):
                for name in split(self.limits):
                    if not known:
                        raise invalid(_("There is no limit called %(value)s."), name)
                    check_name(name, sorted(known))

    def normalise(self, taken: Container[str], groups: Container[str]) -> None:
        """Validate, and give each field its usual spelling."""
        rule = self._validated(taken, groups)
        limit = rule.limit
        if rule.action == "limit":
            self.rate, self.key = limit.rate, str(limit.key)
            self.ban = format_duration(limit.ban) if limit.ban else ""
        for name, condition in rule.lists.items():
            setattr(self, name, condition.text if condition else "")
        self.limits = "\n".join(sorted(rule.lifts))
        self.method = ", ".join(each for each in definition.METHODS if each in self.method.upper())
        self.networks = "\n".join(filter(None, map(str.strip, self.networks.splitlines())))

    def _validated(self, taken: Container[str], groups: Container[str]) -> CompiledRule:
        """Report every bad field, by retrying with a valid value in place of each one found."""
        valid = {"name": "-", "rate": "1/s", "action": "limit" if self.rate else "block"}
        errors: dict[str, Any] = {}
        while True:
            try:
                rule = self.compile(taken, **{field: valid.get(field) for field in errors})
                for group in rule.group.values if rule.group else ():
                    if group not in groups:
                        raise _no_group(group)
            except ValidationError as error:
                if error.error_dict.keys() - errors.keys():
                    errors |= error.error_dict
                    continue
            if errors:
                raise ValidationError(errors)
            return rule


class Override(models.Model):
    """For a client, a network, a group or everyone.

    Each may have a permanent one and a temporary one, which takes precedence.
    """

    limit = models.CharField(_("limit"), max_length=definition.MAX_NAME)
    # The format is in request/clients.py, so a secret is stored as a digest. Or it is a network.
    client = models.CharField(_("client"), max_length=clients.MAX_BYTES, blank=True)
    # The database's default lets the earlier release write rows while a deploy is under way.
    group = models.CharField(_("group"), max_length=150, blank=True, default="", db_default="")
    rate = models.CharField(_("rate"), max_length=200, blank=True)
    mode = models.CharField(_("mode"), max_length=10, choices=Mode, blank=True)
    reason = models.TextField(_("reason"), blank=True)
    expires = models.DateTimeField(_("expires"), null=True, blank=True)

    objects = NotifyingQuerySet["Override"].as_manager()

    class Meta:
        verbose_name = _("override")
        verbose_name_plural = _("overrides")
        ordering = ("limit", "client")
        indexes = (models.Index(fields=["limit", "client"], name="ratelimit_override_client"),)

    def __str__(self) -> str:
        return f"{self.limit} ({self.whom})"

    @property
    def whom(self) -> str:
        if self.group:
            return gettext("group %s") % self.group
        return clients.display(self.client) or gettext("everyone")

    def compile(self) -> CompiledOverride:
        """Raises ValidationError for an override that the workers would skip."""
        return CompiledOverride.parse({name: getattr(self, name) for name in OVERRIDE_FIELDS})

    def clean(self) -> None:
        self.rate = format_rates(self.compile().rates)
        if self.group and self.group not in group_names():
            raise _no_group(self.group)
        if is_network(self.client):
            with for_field("client"):
                self.client = str(exact_network(self.client))
        elif self.client and not clients.is_client(self.client):
            message = _("%(value)s is neither an address nor user:PRIMARY_KEY nor a network.")
            raise ValidationError({"client": invalid(message, self.client)})

    def siblings(self) -> "models.QuerySet[Override]":
        """The other overrides of this limit for the same visitors."""
        same = Override.objects.filter(limit=self.limit, client=self.client, group=self.group)
        return same.exclude(pk=self.pk)

    def conflicts(self) -> "models.QuerySet[Override]":
        """The siblings of the same kind, permanent or temporary."""
        return self.siblings().filter(expires__isnull=not self.expires)

    @property
    def expired(self) -> bool:
        return 0 < moment(self.expires) <= clock.now()


class Counter(models.Model):
    """The table of the database store, which reads and writes it without the ORM."""

    id = models.BigIntegerField(primary_key=True)  # a digest of the label
    label = models.BinaryField()  # the limit, the period and the client
    ring = models.BinaryField()
    expires = models.BigIntegerField(db_index=True)  # milliseconds since the epoch

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return bytes(self.label).replace(b"\0", b" ").decode(errors="replace").strip()


# The admin lists only models, so each of its other pages has a proxy. An unmanaged model would
# break dumpdata, which would look for its table.
class Live(Rule):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = _("Live counters")


class Traffic(Rule):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = _("Traffic")


class Limits(Rule):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = _("Limits")


class Explain(Rule):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = _("Explain a request")


def taken_names() -> set[str]:
    """The names that no stored rule may have."""
    return {*limits_in_code(), *(rule.name for rule in settings_rules())}


def liftable_names(stored: models.QuerySet[Rule]) -> set[str]:
    """The limits and blocks that an allow rule may name."""
    return {
        *limits_in_code(),
        *(rule.name for rule in settings_rules() if rule.action != "allow"),
        *stored.exclude(action="allow").values_list("name", flat=True),
    }


def group_names() -> list[str]:
    if not apps.is_installed("django.contrib.auth"):
        return []
    return list(
        apps.get_model("auth.Group").objects.order_by("name").values_list("name", flat=True)
    )


def _no_group(name: str) -> ValidationError:
    return ValidationError({"group": invalid(_("There is no group called %(value)s."), name)})


def _written(using: str, **kwargs: Any) -> None:
    process.this().rules_written(using)


def _migrated(app_config: Any, **kwargs: Any) -> None:
    if app_config.name == __package__:
        process.this().migrated()


for _model in Rule, Override:
    post_save.connect(_written, _model)
    post_delete.connect(_written, _model)
post_migrate.connect(_migrated)
