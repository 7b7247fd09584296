"""tests/site under uWSGI, which forks without telling Python."""

import sys

from .site import Site


class Uwsgi(Site):
    def __init__(self, *options, **arguments):
        super().__init__(*options, server="uWSGI", app="warmed", **arguments)

    def command(self):
        run = [sys.executable, "-c", "import pyuwsgi, sys; pyuwsgi.run(sys.argv[1:])"]
        words = [
            "--http-socket",
            f"127.0.0.1:{self.port}",
            "--module",
            f"tests.site.{self.app}:wsgi",
        ]
        words += ["--master", "--processes", self.workers, "--need-app", "--disable-logging"]
        return [*run, *words, *self.options]
