import pytest
from django.contrib.auth.models import User
from django.core.cache import cache

from .hashers import checked


@pytest.fixture(autouse=True)
def kim(db, ratelimits):
    # Imported here because the main test run, which lacks these apps, also loads this file.
    from allauth.account.models import EmailAddress
    from oauth2_provider.models import Application

    cache.clear()  # allauth's own counters
    checked.clear()
    user = User.objects.create_superuser("kim", "kim@example.com", "right")
    EmailAddress.objects.create(user=user, email=user.email, primary=True, verified=True)
    Application.objects.create(
        client_id="app", client_type="public", authorization_grant_type="password"
    )
    return user
