import secrets
import signal
import subprocess
import sys

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand, call_command


class Command(BaseCommand):
    help = "Set the example up, and serve it on loopback with four workers and some traffic."

    def add_arguments(self, parser):
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, port, **options):
        call_command("migrate", verbosity=0)
        password = secrets.token_urlsafe(9)
        admin, is_new = User.objects.get_or_create(
            username="admin", is_staff=True, is_superuser=True
        )
        if is_new:  # on a later run, the rules may have been edited
            call_command("ratelimit", "import", settings.BASE_DIR / "rules.json")
        admin.set_password(password)
        admin.save()
        self.stdout.write(
            f"\nOpen      http://127.0.0.1:{port}/"
            f"\nLogin     admin / {password}"
            f"\nAnd try   {sys.executable} {sys.argv[0]} ratelimit top --watch"
            "\nStop with Ctrl-C.\n\n"
        )
        self.stdout.flush()

        server = ["-m", "gunicorn", "example.wsgi", "-w", "4", "--threads", "4"]
        server += ["-b", f"127.0.0.1:{port}", "--log-level", "warning"]
        children = [
            subprocess.Popen([sys.executable, *words], cwd=settings.BASE_DIR)
            for words in (server, ["manage.py", "traffic"])
        ]
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            children[0].wait()
        except KeyboardInterrupt:
            pass
        finally:
            for child in children:
                child.terminate()
                child.wait()
