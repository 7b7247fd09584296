from django.db import migrations

PAGES = {"Live": "Live traffic", "Limits": "Limits", "Explain": "Explain a request"}


class Migration(migrations.Migration):
    dependencies = [("ratelimit_window", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name=name,
            fields=[],
            options={"proxy": True, "default_permissions": (), "verbose_name_plural": title},
            bases=("ratelimit_window.rule",),
        )
        for name, title in PAGES.items()
    ]
