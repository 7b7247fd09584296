"""Changing a limit while the site runs."""

from datetime import UTC, datetime

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import router, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from ..core import clock
from ..limits.definition import MODES
from ..models import Override, Rule
from ..request import clients
from ..rules.overrides import is_network
from ..rules.rule import exact_network
from ..validation import choose, for_field, invalid
from . import blocks, history
from .catalog import Catalog
from .lookup import client_for
from .rows import values

_MAX_KNOWN = 5000  # live clients to compare a name with


def to_datetime(moment: int) -> datetime:
    """Milliseconds since the epoch, as this site's models take them."""
    when = datetime.fromtimestamp(moment / 1000, UTC)
    return when if settings.USE_TZ else timezone.make_naive(when, timezone.get_default_timezone())


def after(seconds: int) -> datetime:
    return to_datetime(clock.now() + seconds * 1000)


def target(catalog: Catalog, name: str, client: str) -> str:
    """The stored form of the client or network that an override of this limit would be for."""
    with for_field("limit"):
        limit = catalog.get(name)
    with for_field("client"):
        if is_network(client.strip()):
            return str(exact_network(client.strip()))
        known = []
        if client and limit.key.kinds & {"callable", "user", "agent"}:
            known = [*catalog.survey(name).clients[:_MAX_KNOWN], *catalog.overrides_of(name)]
        return client_for(limit.key, client, known)


def check_fits(catalog: Catalog, override: Override) -> None:
    rule = catalog.ruleset.rules.get(override.limit)
    if rule and rule.action != "limit" and override.rate:
        raise ValidationError({"rate": _("Only a rule whose action is limit has a rate.")})


def set_override(
    catalog: Catalog,
    name: str,
    client: str = "",
    rate: str = "",
    mode: str = "",
    expires: datetime | None = None,
    reason: str = "",
    group: str = "",
) -> tuple[Override, list[Override]]:
    """Returns the override and those that it replaced. Raises ValidationError.

    A temporary one leaves a permanent one in place, to apply again when it expires.
    """
    override = Override(limit=name, group=group, expires=expires)
    override.client = target(catalog, name, client)
    with for_field("mode"):
        override.rate, override.mode, override.reason = rate, mode and choose(mode, MODES), reason
    check_fits(catalog, override)
    override.full_clean()
    with transaction.atomic(router.db_for_write(Override)):
        earlier = list(override.conflicts() if expires else override.siblings())
        before = {}
        for each in earlier:
            if not override.pk and bool(each.expires) == bool(expires):
                override.pk, before = each.pk, values(each)  # so that its history goes on
            else:
                _delete(each)
        override.save()
        history.record(None, override, before, values(override))
    return override, [each for each in earlier if not each.expired]


def unset_override(
    catalog: Catalog, name: str, client: str = "", group: str = ""
) -> list[Override]:
    """Remove the override in force. Returns the permanent one that now applies, if any."""
    # An override may outlive its limit, so try the client as it is stored first.
    overrides = Override.objects.filter(limit=name, group=group)
    found = overrides.filter(client=client) or overrides.filter(
        client=target(catalog, name, client)
    )
    if not found:
        raise invalid(_("%(value)s has no such override."), name)
    covered = any(each.expires and not each.expired for each in found)
    permanent = [each for each in found if covered and not each.expires]
    with transaction.atomic(router.db_for_write(Override)):
        for each in found.exclude(pk__in=[each.pk for each in permanent]):
            _delete(each)
    return permanent


def block_address(network: str, seconds: int, reason: str) -> Rule:
    """Block an address from the whole site, with a rule."""
    name = blocks.rule_name(network)
    rule = Rule.objects.filter(name=name).first() or Rule(
        name=name, action="block", networks=network
    )
    if rule.networks != network or not blocks.is_listed(rule.compile()):
        raise invalid(_("Another rule is called %(value)s."), name)
    if rule.pk and rule.mode == "enforce" and not rule.compile().inactive_reason():
        _check_not_shortened(rule.expires, seconds)
    rule.mode, rule.starts, rule.expires = "enforce", None, after(seconds)
    rule.description = reason
    Override.objects.filter(limit=name).delete()  # such as one that lifted an earlier block
    rule.save()
    return rule


def block_client(
    catalog: Catalog, limit: str, client_id: str, seconds: int, reason: str
) -> Override:
    """Block a client on one limit, with an override."""
    if client_id == clients.GLOBAL:
        raise ValidationError(_("This counter is everyone's. To refuse them all, override it."))
    if not blocks.is_one_client(catalog, limit, client_id):
        raise invalid(_("This limit does not count %(value)s as one client."), client_id)
    override = Override(limit=limit, client=client_id, rate="0/s", mode="enforce", reason=reason)
    override.expires = after(seconds)
    if not catalog.get(limit).block:
        raise invalid(_("%(value)s has block=False, so only its view can refuse."), limit)
    check_fits(catalog, override)
    override.full_clean()
    conflicts = list(override.conflicts())
    if any(each.rate != override.rate and not each.expired for each in conflicts):
        message = _("A block would replace this client's temporary override. Edit it instead.")
        raise ValidationError(message)
    for conflict in conflicts:
        _check_not_shortened(conflict.expires, seconds)
    with transaction.atomic(router.db_for_write(Override)):
        override.conflicts().delete()
        override.save()
    return override


def _delete(override: Override) -> None:
    history.record(None, override, values(override), {})
    override.delete()


def _check_not_shortened(expires: datetime | None, seconds: int) -> None:
    if expires is None or expires > after(seconds):
        raise ValidationError(_("This client has a longer block already. Edit that instead."))
