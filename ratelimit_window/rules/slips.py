"""What is valid in a rule but hardly meant. It is refused when typed, and stays valid if stored."""

import contextlib

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from ..core import clock
from ..core.addresses import network_words
from ..core.errors import ParseError
from .conditions import Paths
from .overrides import Row
from .rule import exact_network, moment


def slips(new: Row, old: Row) -> dict[str, list[ValidationError]]:
    """By field, those that the rule did not have before. Invalid values are left to validation."""
    found: dict[str, list[ValidationError]] = {}
    with contextlib.suppress(ValidationError):
        expires = moment(new["expires"])
        # A form drops the fraction of a second from a time that it has not changed.
        if 0 < expires <= clock.now() and expires // 1000 != moment(old.get("expires")) // 1000:
            found["expires"] = [ValidationError(_("This time has passed."))]
    changed = any(new[name] != old.get(name) for name in ("ban", "action"))
    if new["ban"] and new["action"] in ("allow", "block") and changed:
        message = _("Only a rule whose action is limit has a ban. To end a rule, set an expiry.")
        found["ban"] = [ValidationError(message)]
    with contextlib.suppress(ValidationError, ParseError):
        paths = Paths(new["path"])
        try:
            if paths.text != old.get("path"):
                paths.refuse_lists()
        except ValidationError as error:
            found["path"] = [error]
    known = set(network_words(old.get("networks", "")))
    for word in network_words(new["networks"]):
        try:
            if word not in known:
                exact_network(word)
        except ValidationError as error:
            found.setdefault("networks", []).append(error)
        except ParseError:
            continue
    return found
