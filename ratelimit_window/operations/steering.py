"""Changing a limit while the site runs."""

from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone
from django.utils.text import slugify

from ..core import clock
from ..core.errors import Invalid, blame, choose, gettext_noop
from ..limits import MODES
from ..models import Override, Rule
from .catalog import Catalog
from .lookup import client_for


def to_datetime(moment: int) -> datetime:
    """Milliseconds since the epoch, as this site's models take them."""
    when = datetime.fromtimestamp(moment / 1000, UTC)
    return when if settings.USE_TZ else timezone.make_naive(when, timezone.get_default_timezone())


def after(seconds: int) -> datetime:
    return to_datetime(clock.now() + seconds * 1000)


def target(catalog: Catalog, name: str, client: str) -> str:
    """The stored form of the client that an override of this limit would be for."""
    with blame("limit"):
        limit = catalog.get(name)
    with blame("client"):
        return client_for(limit.key, client)


def check_fits(catalog: Catalog, override: Override) -> None:
    rule = catalog.snapshot.rules.get(override.limit)
    with blame("rate"):
        if rule and rule.action != "limit" and override.rate:
            raise Invalid(gettext_noop("Only a rule whose action is limit has a rate."))


def set_override(
    catalog: Catalog,
    name: str,
    client: str = "",
    rate: str = "",
    mode: str = "",
    expires: datetime | None = None,
    reason: str = "",
) -> Override:
    """Replaces the limit's earlier override for this client. Raises Invalid or ValidationError."""
    identity = {"limit": name, "client": target(catalog, name, client)}
    override = Override.objects.filter(**identity).first() or Override(**identity)
    with blame("mode"):
        override.mode = mode and choose(mode, MODES)
    override.rate, override.expires, override.reason = rate, expires, reason
    check_fits(catalog, override)
    override.full_clean()
    override.save()
    return override


def unset_override(catalog: Catalog, name: str, client: str = "") -> None:
    # An override may outlive its limit, so try the client as it is stored first.
    overrides = Override.objects.filter(limit=name)
    found = overrides.filter(client=client) or overrides.filter(
        client=target(catalog, name, client)
    )
    if not found.delete()[0]:
        raise Invalid(gettext_noop("%(value)s has no such override."), name)


def block_address(network: str, seconds: int, reason: str) -> Rule:
    """From the whole site, by a rule."""
    name = "block-" + slugify(network.replace(".", "-").replace(":", "-").replace("/", "-"))
    rule = Rule.objects.filter(name=name).first() or Rule(
        name=name, action="block", networks=network
    )
    if (rule.action, rule.networks) != ("block", network):
        raise Invalid(gettext_noop("Another rule is called %(value)s."), name)
    rule.mode, rule.starts, rule.expires = "enforce", None, after(seconds)
    rule.description = reason
    rule.save()
    return rule


def block_client(limit: str, client_id: str, seconds: int, reason: str) -> Override:
    """From one limit, by an override."""
    identity = {"limit": limit, "client": client_id}
    override = Override.objects.filter(**identity).first() or Override(**identity)
    if override.pk and override.rate != "0/s" and override.compile().in_force():
        raise Invalid(
            gettext_noop(
                "This client has an override, which a block would replace. Edit it instead."
            )
        )
    override.rate, override.mode, override.expires = "0/s", "enforce", after(seconds)
    override.reason = reason
    override.full_clean()
    override.save()
    return override
