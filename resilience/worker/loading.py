"""Imports users' workflows and agents from a file, a folder or a module."""

import importlib
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from resilience.authoring.definitions import registry
from resilience.authoring.workflows import Workflow
from resilience.errors import SetupError, UsageError
from resilience.redaction import clean
from resilience.worker import catalog


def load_apps(apps: Sequence[str]) -> list[str]:
    """Import the apps, check everything that they define, and return the workflows' names."""
    for app in apps:
        path = Path(app).expanduser().resolve()
        if path.is_dir():
            _load_folder(path)
        elif path.is_file():
            _load_file(path)
        elif app.endswith(".py") or not all(part.isidentifier() for part in app.split(".")):
            raise SetupError(f"There is no file or folder {path}. Name your agents with --app.")
        else:
            _import(app, Path.cwd())
    problems = registry.clashes()
    for definition in registry.all():
        try:
            catalog.describe(definition)
        except UsageError as error:
            problems.append(str(error))
    if not registry.workflow_names():
        problems.append(f"No @workflow is defined in {', '.join(apps)}.")
    if problems:
        raise SetupError("\n".join(problems))
    return registry.workflow_names()


def in_queues(workflows: Sequence[str], queues: Sequence[str]) -> list[str]:
    """Return the workflows that are in the named queues, or all of them if no queue is named."""
    queue_of = {one.name: one.queue for one in registry.all() if isinstance(one, Workflow)}
    for unused in set(queues) - set(queue_of.values()):
        known = ", ".join(sorted(set(queue_of.values())))
        raise SetupError(f"No workflow is in the queue `{unused}`. The queues are: {known}.")
    return [name for name in workflows if not queues or queue_of[name] in queues]


def _load_folder(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_", "test_", "conftest")):
            continue
        if path.suffix == ".py":
            _load_file(path)
        elif (path / "__init__.py").exists():
            _load_folder(path)
    if (folder / "__init__.py").exists():
        _load_file(folder / "__init__.py")


def _load_file(path: Path) -> None:
    """Import a file under the name that the files beside it would use, so that it loads once."""
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    parts = [part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"]
    if path.suffix != ".py" or any("." in part for part in parts):
        raise SetupError(f"{path} cannot be imported. Name it like `my_agents.py`.")
    found = getattr(_import(".".join(parts), root), "__file__", None)
    if found is None or not path.samefile(found):
        raise SetupError(f"{path} has the name of another module, `{parts[0]}`. Rename it.")


def _import(name: str, root: Path) -> object:
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise SetupError(
                f"There is no file, folder or module `{name}`. Name your agents with --app."
            ) from None
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if frame.filename != __file__ and "importlib" not in frame.filename
        ]
        raise SetupError(f"`{name}` failed to load:\n{clean(''.join(report.format()))}") from None
