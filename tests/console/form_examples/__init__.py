"""A valid example of each form, for the tests that send every one. One module for each feature."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

from resilience.access.actors import Role


class Example(NamedTuple):
    # A route of a page that shows the form, such as `tasks/<task_id>/`.
    page: str
    # Given the scene, returns the values to post. It is called just before the form is sent.
    values: Callable
    role: Role = Role.OPERATOR
    # Forms with a higher number are sent later, because they change what others need.
    order: int = 0


def all_examples():
    modules = (f"{__name__}.{one.name}" for one in pkgutil.iter_modules(__path__))
    found = [pair for name in modules for pair in importlib.import_module(name).EXAMPLES.items()]
    return dict(sorted(found, key=lambda pair: pair[1].order))
