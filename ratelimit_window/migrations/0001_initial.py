from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Rule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.SlugField(max_length=100, unique=True, verbose_name="name")),
                ("description", models.TextField(blank=True, verbose_name="description")),
                (
                    "mode",
                    models.CharField(
                        choices=[("enforce", "Enforce"), ("watch", "Watch"), ("off", "Off")],
                        default="enforce",
                        max_length=10,
                        verbose_name="mode",
                    ),
                ),
                (
                    "action",
                    models.CharField(
                        choices=[("limit", "Limit"), ("allow", "Allow"), ("block", "Block")],
                        default="limit",
                        max_length=10,
                        verbose_name="action",
                    ),
                ),
                ("starts", models.DateTimeField(blank=True, null=True, verbose_name="starts")),
                ("expires", models.DateTimeField(blank=True, null=True, verbose_name="expires")),
                ("rate", models.CharField(blank=True, max_length=200, verbose_name="rate")),
                ("key", models.CharField(default="ip", max_length=200, verbose_name="key")),
                ("cost", models.PositiveIntegerField(default=1, verbose_name="cost")),
                (
                    "count",
                    models.CharField(
                        choices=[
                            ("all", "All requests"),
                            ("errors", "Errors only"),
                            ("failed_logins", "Failed logins only"),
                        ],
                        default="all",
                        max_length=20,
                        verbose_name="count",
                    ),
                ),
                ("ban", models.CharField(blank=True, max_length=30, verbose_name="ban")),
                (
                    "on_store_error",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("local", "Count on each host"),
                            ("allow", "Let requests pass"),
                            ("deny", "Refuse with a 503"),
                        ],
                        max_length=10,
                        verbose_name="if the store is down",
                    ),
                ),
                ("path", models.CharField(blank=True, max_length=500, verbose_name="path")),
                ("url_name", models.CharField(blank=True, max_length=200, verbose_name="URL name")),
                ("method", models.CharField(blank=True, max_length=100, verbose_name="methods")),
                ("host", models.CharField(blank=True, max_length=255, verbose_name="host")),
                ("networks", models.TextField(blank=True, verbose_name="client networks")),
                (
                    "users",
                    models.CharField(
                        blank=True,
                        choices=[("anonymous", "Anonymous only"), ("signed_in", "Signed in only")],
                        max_length=10,
                        verbose_name="visitors",
                    ),
                ),
                ("group", models.CharField(blank=True, max_length=150, verbose_name="group")),
            ],
            options={
                "verbose_name": "rule",
                "verbose_name_plural": "rules",
                "ordering": ("name",),
                "permissions": (
                    ("view_counters", "Can view live counters"),
                    ("reset_counters", "Can reset counters"),
                    ("block_clients", "Can block clients"),
                ),
            },
        ),
        migrations.CreateModel(
            name="Override",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("limit", models.CharField(max_length=100, verbose_name="limit")),
                ("client", models.CharField(blank=True, max_length=68, verbose_name="client")),
                ("rate", models.CharField(blank=True, max_length=200, verbose_name="rate")),
                (
                    "mode",
                    models.CharField(
                        blank=True,
                        choices=[("enforce", "Enforce"), ("watch", "Watch"), ("off", "Off")],
                        max_length=10,
                        verbose_name="mode",
                    ),
                ),
                ("reason", models.TextField(blank=True, verbose_name="reason")),
                ("expires", models.DateTimeField(blank=True, null=True, verbose_name="expires")),
            ],
            options={
                "verbose_name": "override",
                "verbose_name_plural": "overrides",
                "ordering": ("limit", "client"),
                "indexes": [
                    models.Index(fields=["limit", "client"], name="ratelimit_override_client")
                ],
            },
        ),
    ]
