"""Each way to present a password, as a function that gives the response."""

import itertools
from base64 import b64encode

from django.test import Client

JSON = "application/json"
_numbers = itertools.count(1)


def visitor(**headers):
    """A new browser, on an address and a network of its own."""
    number = next(_numbers)
    return Client(REMOTE_ADDR=f"10.{number >> 8}.{number & 255}.1", **headers)


def admin(client, name, password):
    return client.post("/admin/login/", {"username": name, "password": password})


def login_view(client, name, password):
    return client.post("/login/", {"username": name, "password": password})


def allauth(client, name, password):
    return client.post("/accounts/login/", {"login": name, "password": password})


def headless_browser(client, name, password, kind="browser"):
    body = {"email" if "@" in name else "username": name, "password": password}
    return client.post(f"/_allauth/{kind}/v1/auth/login", body, JSON)


def headless_app(client, name, password):
    return headless_browser(client, name, password, "app")


def two_factor(client, name, password):
    form = {"login_view-current_step": "auth", "auth-username": name, "auth-password": password}
    return client.post("/account/login/", form)


def basic_header(name, password):
    return "Basic " + b64encode(f"{name}:{password}".encode()).decode()


def basic(client, name, password):
    return client.get("/me/", HTTP_AUTHORIZATION=basic_header(name, password))


def jwt(client, name, password):
    return client.post("/jwt/", {"username": name, "password": password}, JSON)


def oauth(client, name, password):
    form = {"grant_type": "password", "client_id": "app", "username": name, "password": password}
    return client.post("/oauth/", form)


# The status for a right password, and for a wrong one.
STATUSES = {
    admin: (302, 200),
    login_view: (302, 200),
    allauth: (302, 200),
    two_factor: (302, 200),
    headless_browser: (200, 400),
    headless_app: (200, 400),
    basic: (200, 401),
    jwt: (200, 401),
    oauth: (200, 400),
}
PAGES = [admin, login_view, allauth, two_factor]
