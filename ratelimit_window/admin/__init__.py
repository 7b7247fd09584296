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
    site.register(Rule, RuleAdmin)
    site.register(Override, OverrideAdmin)
    site.register(Live, LivePage)
    site.register(Traffic, TrafficPage)
    site.register(Limits, LimitsPage)
    site.register(Explain, ExplainPage)


register(admin.site)
