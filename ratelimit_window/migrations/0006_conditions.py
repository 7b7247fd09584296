import logging
import re
from typing import Any

from django.db import migrations, models

logger = logging.getLogger("ratelimit_window")

ADDED = {
    "user_agent": "user agent",
    "query": "query parameter",
    "header": "header",
    "limits": "limits to lift",
}
WIDENED = {"path": "path", "url_name": "URL name", "host": "host", "group": "group"}


def _rules(apps: Any, schema_editor: Any) -> Any:
    return apps.get_model("ratelimit_window", "Rule").objects.using(schema_editor.connection.alias)


def escape_names(apps: Any, schema_editor: Any) -> None:
    """A leading ! now makes an exception, and a backslash before it keeps it part of the name."""
    for rule in _rules(apps, schema_editor):
        group = re.sub(r"^\s*(?=\\*!)", r"\\", rule.group)
        url_name = re.sub(r"((?:^|,)\s*)(?=\\*!)", r"\1\\", rule.url_name)
        if (group, url_name) != (rule.group, rule.url_name):
            rule.group, rule.url_name = group, url_name
            rule.save()


def drop_newer_rules(apps: Any, schema_editor: Any) -> None:
    """The earlier release would apply such a rule to everyone, or to no one."""
    for rule in _rules(apps, schema_editor):
        texts = [getattr(rule, name) for name in WIDENED]
        if (
            any(getattr(rule, name) for name in ADDED)
            or any("\n" in text or text.startswith("!") for text in texts)
            or re.search(r"[,*]", rule.url_name)
            or "," in rule.host
            or len(rule.url_name) > 200
        ):
            logger.warning("Deleting the rule %r, whose conditions need version 0.2.", rule.name)
            rule.delete()
        elif "\\!" in rule.group + rule.url_name:
            rule.group = re.sub(r"^\\(?=\\*!)", "", rule.group)
            rule.url_name = re.sub(r"^\\(?=\\*!)", "", rule.url_name)
            rule.save()


class Migration(migrations.Migration):
    dependencies = [("ratelimit_window", "0005_records")]

    operations = [
        *(
            migrations.AddField(
                "rule",
                name,
                models.TextField(blank=True, db_default="", default="", verbose_name=label),
            )
            for name, label in ADDED.items()
        ),
        *(
            migrations.AlterField("rule", name, models.TextField(blank=True, verbose_name=label))
            for name, label in WIDENED.items()
        ),
        migrations.CreateModel(
            name="Traffic",
            fields=[],
            options={"proxy": True, "default_permissions": (), "verbose_name_plural": "Traffic"},
            bases=("ratelimit_window.rule",),
        ),
        migrations.AlterModelOptions(
            "live", {"default_permissions": (), "verbose_name_plural": "Live counters"}
        ),
        migrations.RunPython(escape_names, drop_newer_rules, hints={"model_name": "rule"}),
    ]
