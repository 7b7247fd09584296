"""The admin pages. For an AdminSite of your own, call `register(site)`."""

from django.contrib import admin

from ..models import Explain, Limits, Live, Override, Rule, Traffic
from .live import LivePage
from .overrides import OverrideAdmin
from .pages import ExplainPage, LimitsPage
from .rules import RuleAdmin
from .traffic import TrafficPage

__all__ = ["register"]


def register(site: admin.AdminSite) -> None:
    if site.is_registered(Rule):  # it is the default site
        return
    site.register(Rule, RuleAdmin, radio_fields={"mode": admin.HORIZONTAL})
    site.register(Override, OverrideAdmin)
    for model, page in (Live, LivePage), (Limits, LimitsPage), (Explain, ExplainPage):
        site.register(model, page)
    site.register(Traffic, TrafficPage)


register(admin.site)
