import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ratelimit_window", "0004_override_group"),
    ]

    operations = [
        migrations.CreateModel(
            name="CommandEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("action_time", models.DateTimeField(default=django.utils.timezone.now)),
                ("model", models.CharField(max_length=20)),
                ("object_id", models.CharField(db_index=True, max_length=20)),
                ("object_repr", models.CharField(max_length=200)),
                ("change_message", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="FormerName",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("expires", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SavedForm",
            fields=[
                ("digest", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("location", models.TextField()),
                ("expires", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
