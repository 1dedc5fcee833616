"""The entry point of `python -m console`, which is the same as the `resilience` command."""

from console.cli import main

main(prog_name="resilience")
