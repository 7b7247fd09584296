"""Proxies and application servers on loopback. None of them contacts anything else."""

import http.client
import json
import os
import sys

from .servers import Server, program
from .site import Site


class Proxy(Server):
    get = Site.get

    def visit(self, path, forged=None, source="127.0.0.2"):
        """The status for a visitor whose address is not the proxy's."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, 30, (source, 0))
        try:
            connection.request("GET", path, headers={"X-Forwarded-For": forged} if forged else {})
            return connection.getresponse().status
        finally:
            connection.close()


class Nginx(Proxy):
    def __init__(self, location):
        super().__init__()
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        server = f"server {{ listen 127.0.0.1:{self.port}; {location} }}"
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events {}"
            f"http {{ access_log access.log; {temporary} {server} }}"
        )

    def command(self):
        return [program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]


class Caddy(Proxy):
    def __init__(self, upstream):
        super().__init__()
        homes = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(self.folder))
        self.popen = {"env": os.environ | homes}
        (self.folder / "Caddyfile").write_text(
            "{\nadmin off\nauto_https off\nocsp_stapling off\n}\n"
            f"http://:{self.port} {{\nbind 127.0.0.1\nreverse_proxy 127.0.0.1:{upstream}\n}}\n"
        )

    def command(self):
        return [program("caddy"), "run", "--config", "Caddyfile"]


class Traefik(Proxy):
    def __init__(self, upstream):
        super().__init__()
        service = {"loadBalancer": {"servers": [{"url": f"http://127.0.0.1:{upstream}"}]}}
        router = {"rule": "PathPrefix(`/`)", "service": "site"}
        routes = {"http": {"routers": {"site": router}, "services": {"site": service}}}
        (self.folder / "routes.yml").write_text(json.dumps(routes))

    def command(self):
        return [
            program("traefik"),
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            f"--entryPoints.web.address=127.0.0.1:{self.port}",
            "--providers.file.filename=routes.yml",
        ]

    def ready(self):
        """It listens before it has read its routes."""
        return super().ready() and self.visit("/open/") == 200


class Served(Site):
    """tests/site under any command line, in which {port} stands for the port."""

    def __init__(self, line, trusted):
        super().__init__(migrate=False, RATELIMIT_WINDOW={"TRUSTED_PROXIES": trusted})
        self.line = line

    def command(self):
        module, *words = self.line.format(port=self.port).split()
        if module == "uwsgi":
            return [sys.executable, "-c", "import pyuwsgi, sys; pyuwsgi.run(sys.argv[1:])", *words]
        return [sys.executable, "-m", module, *words]
