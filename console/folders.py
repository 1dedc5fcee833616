"""The paths of the data folders, which are inside this package in a wheel, and beside it in a
checkout.
"""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

TEMPLATES = _ROOT / "templates"
STATIC = _ROOT / "static"
AGENTS = _ROOT / "agents"
