"""Rename six models. Their tables keep their names."""

from django.db import migrations

_NEW_NAMES = {
    "Sign": "AlertCondition",
    "Remnant": "StaleRows",
    "Recall": "RestoreRequest",
    "Tally": "RuleCounter",
    "Concern": "RuleWarning",
    "Turn": "JobLease",
}


class Migration(migrations.Migration):
    dependencies = [("resilience", "0014_signed_tasks")]

    operations = [
        *(migrations.AlterModelTable(old, f"resilience_{old.lower()}") for old in _NEW_NAMES),
        *(migrations.RenameModel(old, new) for old, new in _NEW_NAMES.items()),
    ]
