import logging
from typing import Any

from django.db import migrations, models

logger = logging.getLogger("ratelimit_window")


def drop_group_overrides(apps: Any, schema_editor: Any) -> None:
    """Without its group, such an override would be for everyone."""
    overrides = apps.get_model("ratelimit_window", "Override").objects
    for override in overrides.using(schema_editor.connection.alias).exclude(group=""):
        logger.warning(
            "Deleting the override of %r for the group %r, which needs version 0.2.",
            override.limit,
            override.group,
        )
        override.delete()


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
