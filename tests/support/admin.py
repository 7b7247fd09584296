"""Addresses, form data and staff for the admin's pages."""

from django.contrib.auth.models import Permission, User
from django.test import Client

APP = "/admin/ratelimit_window/"


RULE = {
    "name": "r",
    "mode": "enforce",
    "action": "limit",
    "rate": "5/m",
    "key": "ip",
    "cost": 1,
    "count": "all",
}


COUNTER = {"limit": "a", "client": "192.0.2.1", "period": 60, "seconds": 900}


def staff(*permissions):
    user = User.objects.create(username="-".join(permissions) or "none", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = Client()
    client.force_login(user)
    return client
