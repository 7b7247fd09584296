"""From an attempt's credentials to its charges. An account need not exist to have a budget."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.contrib.auth import get_user_model
from django.views.decorators.debug import sensitive_variables

from ..core.windows import Charge
from ..engine.layer import open_layers
from ..limits import logins
from ..request import clients, proxies
from ..rules.ruleset import RuleSet, is_lifted
from . import devices

_USUAL_FIELDS = "username", "email", "phone"


@sensitive_variables()
def names_in(credentials: Mapping[str, Any]) -> list[str]:
    """All that may name the account, since a back end is free to use any one of them."""
    fields = get_user_model().USERNAME_FIELD, *_USUAL_FIELDS
    names = [name for name in map(credentials.get, fields) if name not in (None, "")] or [
        value
        for field, value in credentials.items()
        if field != "password" and isinstance(value, str | int) and not isinstance(value, bool)
    ]
    return list(dict.fromkeys(filter(None, map(str, names))))


def too_long(names: Sequence[str]) -> bool:
    return any(len(name) > clients.MAX_NORMALISED for name in names)


def charges_for(request: Any, names: Sequence[str], ruleset: RuleSet) -> list[Charge]:
    limits = logins.get()
    if too_long(names):
        counters = [(limits.address, proxies.client(request))]
    elif device := devices.known(request, names):
        # Anyone can collect cookies for an account of their own, so they also share one budget.
        user = clients.of_user(device.user)
        browser = clients.combine([user, clients.of_value(device.id, False)])
        counters = [(limits.device, browser), (limits.address, user)]
    else:
        accounts = dict.fromkeys(map(clients.of_account, names))
        counters = [(limits.account, each) for each in accounts]
        counters.append((limits.address, proxies.client(request)))
    layers = open_layers(request)
    lifted = layers[-1].lifted if layers else ()
    return [
        (window, client, 1)
        for limit, client in counters
        if not is_lifted(limit.name, lifted)
        for window in ruleset.windows(limit, client, None, request)
    ]
