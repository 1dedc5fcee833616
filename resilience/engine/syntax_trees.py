"""Parse users' source files, from any thread."""

import ast
import contextlib
import linecache
import threading

_parsing = threading.RLock()


def syntax_tree(file: str) -> ast.Module:
    """Return a file's syntax tree. Raise `SyntaxError` or `ValueError` if it has none."""
    source = "".join(linecache.getlines(file))
    # Python 3.11 raises `SystemError` if two threads parse at once. The other may be a library's.
    with _parsing:
        with contextlib.suppress(SystemError):
            return ast.parse(source)
        return ast.parse(source)
