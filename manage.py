#!/usr/bin/env python
"""Django's `manage.py`, which also runs the `resilience` commands."""

import os
import sys

from console.cli import main as resilience


def main() -> None:
    command, options = "".join(sys.argv[1:2]), sys.argv[2:]
    # Django has a `check` and a `migrate` too, and gets the calls that use its options.
    for_django = (
        command in ("check", "migrate")
        and options
        and not options[0].startswith(("--app", "--fallbacks", "--django-settings"))
    )
    if command in resilience.commands and not for_django:
        resilience(prog_name="manage.py")
    else:
        from django.core.management import execute_from_command_line

        from resilience.db.config import config

        config().make_home()
        os.environ["DJANGO_SETTINGS_MODULE"] = "console.settings"
        execute_from_command_line(sys.argv)


if __name__ == "__main__":
    main()
