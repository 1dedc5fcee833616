"""Tell from a stack whether users' code holds a lock, so that it is unwound and not parked.

Python does not show which context managers a frame has entered. So this reads the source of the
`with` and `try` statements around each line, and looks at the objects that they name.
"""

from __future__ import annotations

import ast
import asyncio
import contextlib
import functools
import inspect
import re
from collections.abc import Iterator
from types import FrameType

from resilience.authoring.functions.instances import is_library_file
from resilience.engine.syntax_trees import syntax_tree

# A dotted name, such as ("self", "lock").
Name = tuple[str, ...]

# For what is only made or looked up in the statement, as in `with redis.lock(key)`.
_NAMED_LIKE_A_LOCK = re.compile(r"(^|_)(r?lock|semaphore|mutex|atomic|acquire|release)s?(_|$)")
_ASYNCIO_LOCKS = (asyncio.Lock, asyncio.Semaphore, asyncio.Condition)


def holds_lock(frame: FrameType | None) -> bool:
    """Whether this frame, or one that called it, is in a block that holds a lock or semaphore."""
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("resilience."):
            for first, last, name in _guarded_blocks(frame.f_code.co_filename):
                if first <= frame.f_lineno <= last and _is_lock(frame, name):
                    return True
        frame = frame.f_back
    return False


def _is_lock(frame: FrameType, name: Name) -> bool:
    is_local = name[0] in frame.f_locals
    found = (frame.f_locals if is_local else frame.f_globals).get(name[0])
    for attribute in name[1:]:
        found = inspect.getattr_static(found, attribute, None)
    if is_local and len(name) == 1 and isinstance(found, _ASYNCIO_LOCKS):
        # The usual way to limit one agent's own coroutines, which no other task waits for.
        return False
    is_lock = all(inspect.getattr_static(found, one, None) for one in ("acquire", "release"))
    return is_lock or bool(_NAMED_LIKE_A_LOCK.search(name[-1].lower()))


@functools.lru_cache(maxsize=1_024)
def _guarded_blocks(file: str) -> list[tuple[int, int, Name]]:
    """Return the lines of each `with` or `try` block, with each name that its cleanup may use."""
    blocks = []
    with contextlib.suppress(SyntaxError, ValueError):
        for node in () if is_library_file(file) else ast.walk(syntax_tree(file)):
            if isinstance(node, ast.With | ast.AsyncWith):
                names = [_name_of(item.context_expr) for item in node.items]
            elif isinstance(node, ast.Try | ast.TryStar):
                names = list(_released_in(node.finalbody))
            else:
                continue
            first, last = node.body[0].lineno, node.body[-1].end_lineno or 0
            blocks += [(first, last, name) for name in names if name]
    return blocks


def _released_in(cleanup: list[ast.stmt]) -> Iterator[Name]:
    for node in (inner for statement in cleanup for inner in ast.walk(statement)):
        if isinstance(node, ast.Attribute) and node.attr == "release":
            yield _name_of(node.value) or (node.attr,)


def _name_of(node: ast.expr) -> Name:
    """Return the dotted name in `a.b`, `a.b(...)` or `a.b[...]`."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute):
        return (*_name_of(node.value), node.attr)
    if isinstance(node, ast.Call):
        return _name_of(node.func)
    return _name_of(node.value) if isinstance(node, ast.Subscript | ast.Await) else ()
