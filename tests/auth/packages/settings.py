from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS, MIDDLEWARE

SECRET_KEY = "long enough for Simple JWT to sign with"
ROOT_URLCONF = "tests.auth.packages.urls"
INSTALLED_APPS = [
    *INSTALLED_APPS,
    "allauth",
    "allauth.account",
    "allauth.headless",
    "allauth.mfa",
    "django_otp",
    "django_otp.plugins.otp_static",
    "django_otp.plugins.otp_totp",
    "two_factor",
    "oauth2_provider",
    "rest_framework",
]
MIDDLEWARE = [
    *MIDDLEWARE,
    "django_otp.middleware.OTPMiddleware",
    "allauth.account.middleware.AccountMiddleware",
]
AUTHENTICATION_BACKENDS = [
    "ratelimit_window.auth.LoginGuard",
    "django.contrib.auth.backends.ModelBackend",
    "allauth.account.auth_backends.AuthenticationBackend",
]
PASSWORD_HASHERS = ["tests.auth.packages.hashers.Counting"]
RATELIMIT_WINDOW = {"TRUSTED_PROXIES": 0}

ACCOUNT_ADAPTER = "tests.auth.packages.adapter.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_LOGIN_BY_CODE_ENABLED = True
ACCOUNT_LOGIN_METHODS = {"username", "email"}
TWO_FACTOR_PATCH_ADMIN = False
REST_FRAMEWORK = {"DEFAULT_THROTTLE_CLASSES": ["ratelimit_window.contrib.drf.RuleThrottle"]}
