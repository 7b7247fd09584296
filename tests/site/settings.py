"""The site that tests run under real servers. SITE_SETTINGS names a JSON file of overrides."""

import json
import os
from pathlib import Path

from tests.settings import *  # noqa: F403
from tests.settings import MIDDLEWARE

ROOT_URLCONF = "tests.site.urls"
MIDDLEWARE = ["tests.site.urls.stamp", *MIDDLEWARE]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}
globals().update(json.loads(Path(os.environ["SITE_SETTINGS"]).read_text()))
