"""Publishes a process's workflows, agents and tools, so that the console needs no user code."""

import inspect
import json
from typing import Any

from resilience.authoring.contracts import NO_ARGUMENTS
from resilience.authoring.definitions import Durable, registry
from resilience.authoring.dependencies import declared_dependencies
from resilience.authoring.encoding.same_input import default_hash
from resilience.authoring.json_schemas import as_published
from resilience.authoring.steps import Step
from resilience.authoring.tools import Tool
from resilience.authoring.workflows import Workflow
from resilience.db.database import now
from resilience.db.models import Definition
from resilience.engine.recovery.dependency_limiter import limiter_of
from resilience.errors import UsageError
from resilience.validation import storable
from resilience.value_notes import plain_json

_KEY_COLUMNS = ["kind", "name", "version"]
_CONTENT_COLUMNS = [
    "schema_version",
    "summary",
    "input_schema",
    "output_schema",
    "deadline_seconds",
]
_CONTENT_COLUMNS += ["abilities", "team"]


def describe(definition: Durable[..., Any]) -> Definition:
    """Return the unsaved row that describes a workflow, agent or tool."""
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
        abilities=json.dumps(
            _abilities(definition) if isinstance(definition, Step) else _defaults(definition)
        ),
        deadline_seconds=deadline,
        team=definition.team,
        published_at=now(),
        first_published_at=now(),
    )


def save(rows: list[Definition]) -> None:
    """Insert the rows, or update those whose kind, name and version are already stored."""
    Definition.objects.bulk_create(
        rows,
        update_conflicts=True,
        unique_fields=_KEY_COLUMNS,
        update_fields=[*_CONTENT_COLUMNS, "published_at"],
    )


def _defaults(workflow: Durable[..., Any]) -> dict[str, Any]:
    """Return what tells a web process that a start with a default is the same as one without."""
    contract = workflow.contract
    defaults = contract.as_today({}, contract.parameter_names)
    written = as_published(json.dumps(contract.input.schema()), defaults) if defaults else {}
    hashes = {name: default_hash(value) for name, value in written.items()}
    return {"default_hashes": hashes} if hashes else {}


def _abilities(step: Step[..., Any]) -> dict[str, Any]:
    """Return a step's fallbacks, parameters, examples and other abilities, ready for JSON."""
    contract = step.contract
    tunables = {
        name: {"schema": codec.schema(), "default": plain_json(codec.encode(default).text)}
        for name, default in contract.tunables.items()
        for codec in [contract.codec_of(name)]
    }
    return {
        "fallbacks": [fallback.describe() for fallback in step.fallbacks],
        "parameters": tunables,
        "defaults": contract.as_json(NO_ARGUMENTS) if step.fallbacks else {},
        "examples": [json.loads(contract.input.for_display(one)) for one in step.examples],
        "dependency": step.dependency and step.dependency.name,
        "has_undo": isinstance(step, Tool) and "undo" in step.hooks,
        "has_business_key": isinstance(step, Tool) and step.business_key is not None,
    }


class Catalog:
    """Keeps the definitions in the database up to date with those that this process has loaded."""

    def __init__(self) -> None:
        self._generation = -1
        self._published: dict[tuple[str, str], tuple[Durable[..., Any], int]] = {}

    @property
    def is_stale(self) -> bool:
        """Whether anything has been defined or changed since the last `publish`."""
        return self._generation != registry.generation

    def forget_lost(self) -> None:
        """Mark whatever the database lost in a failover as not yet published."""
        stored = set(Definition.objects.values_list(*_KEY_COLUMNS))
        self._published = {
            key: source
            for key, source in self._published.items()
            if (*key, source[0].version) in stored
        }
        self._generation = -1
        for dependency in declared_dependencies():
            limiter_of(dependency).forget()

    def publish(self) -> None:
        """Store the new and changed definitions, and the limits of the declared dependencies."""
        generation = registry.generation
        rows, sources = [], {}
        for definition in sorted(registry.all(), key=lambda found: (found.kind, found.name)):
            key = (definition.kind, definition.name)
            sources[key] = definition, len(getattr(definition, "fallbacks", ()))
            if self._published.get(key) != sources[key]:
                try:
                    rows.append(describe(definition))
                except UsageError:
                    # Calling it raises the same error, where its author will see it.
                    del sources[key]
        save(rows)
        for dependency in declared_dependencies():
            limiter_of(dependency).publish()
        self._published, self._generation = sources, generation
