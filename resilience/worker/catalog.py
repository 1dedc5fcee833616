"""Publish what this process has loaded, so that the console needs none of users' code."""

import inspect
import json
from typing import Any

from resilience.authoring.contracts import NO_ARGUMENTS
from resilience.authoring.dependencies import declared_dependencies
from resilience.authoring.durable import Durable, registry
from resilience.authoring.steps import Step
from resilience.authoring.workflows import Workflow
from resilience.db.database import now
from resilience.db.models import Definition
from resilience.engine.recovery.dependency_limiter import limiter_of
from resilience.errors import UsageError
from resilience.validation import storable

_PLACE = ["kind", "name", "version"]
_CONTENT = ["schema_version", "summary", "input_schema", "output_schema", "deadline_seconds"]
_CONTENT += ["abilities", "team"]


def describe(definition: Durable[..., Any]) -> Definition:
    if isinstance(definition, Step):
        definition.check_fallbacks()
    deadline = definition.start_options.deadline if isinstance(definition, Workflow) else None
    return Definition(
        kind=definition.kind,
        name=definition.name,
        version=definition.version,
        schema_version=definition.schema_version,
        summary=storable((inspect.getdoc(definition.function) or "").partition("\n\n")[0]),
        input_schema=json.dumps(definition.contract.input.schema(with_marks=True)),
        output_schema=json.dumps(definition.contract.output.schema(with_marks=True)),
        abilities=json.dumps(_abilities(definition)) if isinstance(definition, Step) else "{}",
        deadline_seconds=deadline,
        team=definition.team,
        published_at=now(),
        first_published_at=now(),
    )


def save(rows: list[Definition]) -> None:
    Definition.objects.bulk_create(
        rows,
        update_conflicts=True,
        unique_fields=_PLACE,
        update_fields=[*_CONTENT, "published_at"],
    )


def _abilities(step: Step[..., Any]) -> dict[str, Any]:
    contract = step.contract
    tunables = {
        name: {"schema": codec.schema(), "default": json.loads(codec.encode(default).text)}
        for name, default in contract.tunables.items()
        for codec in [contract.codec_of(name)]
    }
    return {
        "fallbacks": [fallback.describe() for fallback in step.fallbacks],
        "parameters": tunables,
        "defaults": contract.as_json(NO_ARGUMENTS) if step.fallbacks else {},
        "examples": [json.loads(contract.input.for_display(one)) for one in step.examples],
        "dependency": step.dependency and step.dependency.name,
    }


class Catalog:
    def __init__(self) -> None:
        self._generation = -1
        self._published: dict[tuple[str, str], tuple[Durable[..., Any], int]] = {}

    @property
    def is_stale(self) -> bool:
        return self._generation != registry.generation

    def forget_lost(self) -> None:
        """After a failover, have whatever the database lacks published again."""
        stored = set(Definition.objects.values_list(*_PLACE))
        self._published = {
            place: source
            for place, source in self._published.items()
            if (*place, source[0].version) in stored
        }
        self._generation = -1
        for dependency in declared_dependencies():
            limiter_of(dependency).forget()

    def publish(self) -> None:
        generation = registry.generation
        rows, sources = [], {}
        for definition in sorted(registry.all(), key=lambda found: (found.kind, found.name)):
            place = (definition.kind, definition.name)
            sources[place] = definition, len(getattr(definition, "fallbacks", ()))
            if self._published.get(place) != sources[place]:
                try:
                    rows.append(describe(definition))
                except UsageError:
                    # Calling it raises the same error, where its author will see it.
                    del sources[place]
        save(rows)
        for dependency in declared_dependencies():
            limiter_of(dependency).publish()
        self._published, self._generation = sources, generation
