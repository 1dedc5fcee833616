"""Store candidates as differences, keep experiments' final results, and count each arm apart."""

import json
from difflib import SequenceMatcher
from typing import Any

from django.db import migrations, models


def store_differences(apps: Any, _: Any) -> None:
    """Replace each candidate's whole tables and parameters with what differed at its start."""
    for experiment in apps.get_model("resilience", "Experiment").objects.all():
        candidate, declared = json.loads(experiment.candidate), _declared(apps, experiment)
        in_code = {one["name"]: one.get("rows", []) for one in declared.get("fallbacks", ())}
        for name, fields in candidate.get("rules", {}).items():
            if "rows" in fields:
                sides = (_at_start(apps, experiment, name).get("rows"), fields.pop("rows"))
                before, after = (in_code.get(name, []) if one is None else one for one in sides)
                candidate.setdefault("tables", {})[name] = _table_difference(before, after)
        live = {name: one["default"] for name, one in declared.get("parameters", {}).items()}
        live |= _at_start(apps, experiment, "").get("parameters", {})
        candidate["parameters"] = {
            name: value
            for name, value in candidate.get("parameters", {}).items()
            if name not in live or live[name] != value
        }
        experiment.candidate = json.dumps(candidate, ensure_ascii=False)
        experiment.save(update_fields=["candidate"])


def _declared(apps: Any, experiment: Any) -> Any:
    """Return what the version of the agent that ran at the experiment's start declared."""
    versions = apps.get_model("resilience", "Definition").objects.filter(
        kind__in=("agent", "tool"), name=experiment.agent
    )
    earlier = versions.exclude(first_published_at__gt=experiment.started_at)
    found = earlier.order_by("published_at").last() or versions.order_by("published_at").first()
    return json.loads(found.abilities) if found else {}


def _at_start(apps: Any, experiment: Any, rule: str) -> Any:
    """Return a rule, or for no name the agent's switch, as it was when the experiment started."""
    agent = experiment.agent
    later = apps.get_model("resilience", "AuditEntry").objects.filter(
        task_id=None,
        target=f"rule {agent} {rule}" if rule else f"agent {agent}",
        created_at__gt=experiment.started_at,
    )
    if first_change := later.order_by("id").first():
        return json.loads(first_change.before or "{}")
    rows = apps.get_model("resilience", "FallbackRule" if rule else "AgentSwitch").objects
    stored = rows.filter(agent=agent, **({"name": rule} if rule else {})).first()
    return json.loads(stored.definition) if stored else {}


def _table_difference(before: Any, after: Any) -> dict[str, Any]:
    old, new = ({row["name"]: row for row in rows} for rows in (before, after))
    kept = [name for name in new if name in old]
    matcher = SequenceMatcher(None, [name for name in old if name in new], kept, autojunk=False)
    blocks = matcher.get_matching_blocks()
    in_place = {name for _, start, size in blocks for name in kept[start : start + size]}
    return {
        "added": {name: row for name, row in new.items() if name not in old},
        "changed": {
            name: {cell: value for cell, value in new[name].items() if value != old[name][cell]}
            for name in kept
            if new[name] != old[name]
        },
        "removed": [name for name in old if name not in new],
        "moved": [name for name in kept if name not in in_place],
        "order": list(new),
    }


class Migration(migrations.Migration):
    dependencies = [("resilience", "0018_incidents")]

    operations = [
        migrations.AddField("experiment", "final_results", models.TextField(db_default="")),
        migrations.RemoveConstraint("rulecounter", "tally_place"),
        migrations.AddField("rulecounter", "candidate_of", models.BigIntegerField(db_default=0)),
        migrations.AddConstraint(
            "rulecounter",
            models.UniqueConstraint(
                fields=["minute", "agent", "rule", "event", "candidate_of"], name="tally_place"
            ),
        ),
        migrations.RunPython(store_differences, migrations.RunPython.noop),
    ]
