"""Read the retention settings that an admin has saved."""

import json

from resilience.archive.tier_ages import Lifecycle
from resilience.db import statements
from resilience.db.database import database

SETTING = "lifecycle"


def lifecycle() -> Lifecycle:
    """Return the saved lifecycle settings, or the defaults if none were saved."""
    rows = database().execute(statements.READ_SETTING, (SETTING,))
    return Lifecycle(**json.loads(rows[0][0])) if rows else Lifecycle()
