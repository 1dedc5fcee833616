"""Count failures by their dependency and their pattern too."""

from datetime import UTC, datetime
from typing import Any

from django.db import migrations, models
from django.db.models import Count, Min
from django.db.models.functions import Trunc

_KIND = ("group_id", "agent", "tool", "model", "cause", "impact")


def split_counts(apps: Any, _: Any) -> None:
    """Move the count of each stored failure to a row with its dependency and its pattern."""
    counts = apps.get_model("resilience", "FailureCount")
    failures = apps.get_model("resilience", "Failure").objects.exclude(dependency="", pattern="")
    for unit, seconds in (("hour", 3_600), ("minute", 60)):
        rows = counts.objects.filter(seconds=seconds)
        if (first := rows.aggregate(first=Min("start"))["first"]) is None:
            continue
        old = {(row.start, *(getattr(row, name) for name in _KIND)): row for row in rows}
        periods = failures.filter(created_at__gte=datetime.fromtimestamp(first, UTC)).annotate(
            period=Trunc("created_at", unit, tzinfo=UTC)
        )
        new = []
        for one in periods.values("period", "dependency", "pattern", *_KIND).annotate(
            count=Count("*")
        ):
            start = int(one.pop("period").timestamp())
            # What is left in the old row are failures that were erased, or have neither.
            if row := old.get((start, *(one[name] for name in _KIND))):
                row.count -= one["count"]
                new.append(counts(seconds=seconds, start=start, category=row.category, **one))
        rows.delete()
        counts.objects.bulk_create([row for row in old.values() if row.count > 0], 500)
        counts.objects.bulk_create(new, 500)


class Migration(migrations.Migration):
    dependencies = [("resilience", "0020_bulk_plans")]

    operations = [
        migrations.RemoveConstraint("failurecount", "failure_count_place"),
        migrations.AddField("failurecount", "dependency", models.TextField(db_default="")),
        migrations.AddField("failurecount", "pattern", models.TextField(db_default="")),
        migrations.AddConstraint(
            "failurecount",
            models.UniqueConstraint(
                fields=[
                    *("seconds", "start", "group", "agent", "tool", "model"),
                    *("cause", "impact", "dependency", "pattern"),
                ],
                name="failure_count_place",
            ),
        ),
        migrations.RunPython(split_counts, migrations.RunPython.noop),
    ]
