from typing import Any

from django.db import migrations, models


def drop_group_overrides(apps: Any, schema_editor: Any) -> None:
    """Without its group, such an override would be for everyone."""
    overrides = apps.get_model("ratelimit_window", "Override").objects
    overrides.using(schema_editor.connection.alias).exclude(group="").delete()


class Migration(migrations.Migration):
    dependencies = [("ratelimit_window", "0003_counter")]

    operations = [
        migrations.AddField(
            model_name="override",
            name="group",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=150, verbose_name="group"
            ),
        ),
        migrations.RunPython(
            migrations.RunPython.noop, drop_group_overrides, hints={"model_name": "override"}
        ),
    ]
