"""The commands that verify and export tasks, list and rotate keys, and back up and restore."""

import sys
from pathlib import Path
from typing import BinaryIO

import click

from console.cli.shared import (
    connect,
    json_option,
    reason_option,
    report,
    report_rows,
    say,
    say_progress,
    say_store,
    task_argument,
)
from resilience import limits

folder_argument = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))


@click.command()
@click.argument("task", required=False)
@click.option(
    "--export",
    "file",
    type=click.File("rb"),
    help="Check this file from `export-task`. No database is needed.",
)
@click.option("--public-key", metavar="HEX", help="The public key of the key that signed the file.")
@json_option
def verify(task: str | None, file: BinaryIO | None, public_key: str | None, as_json: bool) -> None:
    """Check that no task's records were altered.

    It verifies the signatures of the input, output and records of TASK, or of every task, and finds
    records that were removed. The exit status is 1 if it finds a fault.
    """
    if bool(file) != bool(public_key) or (file and task):
        raise click.UsageError("Give --export with --public-key, and no task.")
    if file and public_key:
        _verify_export(file.read(limits.EXPORT_BYTES + 1), public_key, as_json)
    actor = connect()
    from resilience.archive.verification import verify_checkpoints

    result = verify_checkpoints(actor, task, lambda checked: say_progress(f"{checked:,} checked"))
    say_progress("", is_last=True)
    lines = []
    for fault in result.faults:
        place = f", `{fault.path}`" * bool(fault.path) + f", revision {fault.revision}" * bool(
            fault.revision
        )
        lines.append(f"Task {fault.task}{place}: {fault.problem}.")
    checked = f"{result.checked:,} checkpoints and {result.effects_checked:,} effects checked"
    lines.append(f"{checked}, {len(result.faults):,} faults.")
    lines += [f"{result.unread:,} are in deep storage, and were not read."] * bool(result.unread)
    report(as_json, result, "\n".join(lines))
    sys.exit(1 if result.faults else 0)


@click.command("export-task")
@task_argument
@click.option(
    "--output",
    "-o",
    type=click.File("wb"),
    default="-",
    help="The file to write. [default: standard output]",
)
def export(task: str, output: BinaryIO) -> None:
    """Export a task as one signed file.

    Anyone who has the public key can check the file with `resilience verify --export`.
    """
    actor = connect()
    from resilience.archive.task_export import export_task

    content = export_task(actor, task)
    output.write(content)


@click.command()
@click.option(
    "--rotate",
    is_flag=True,
    help="Sign with a new key from now on. The old keys still verify old records.",
)
@reason_option
@json_option
def keys(rotate: bool, reason: str, as_json: bool) -> None:
    """List the public keys, or rotate the signing key."""
    actor = connect()
    from resilience.archive.signing_keys import list_keys, rotate_key
    from resilience.db.keyring import keyring_path

    if rotate:
        rotate_key(actor, reason)
        say_progress(f"Back up {keyring_path()} again, and copy it to every host.", is_last=True)
    found = list_keys(actor)
    rows = [(one.id, one.state, one.public_key) for one in found]
    report_rows(as_json, {"results": found}, ("KEY", "STATE", "PUBLIC KEY"), rows)


@click.command()
@folder_argument
def backup(folder: Path) -> None:
    """Back up the database and the archive.

    FOLDER must be a new folder. Tasks keep running during the backup.
    """
    actor = connect()
    from resilience.archive.backups import back_up
    from resilience.db.keyring import keyring_path

    made = back_up(actor, folder, _say_files_copied)
    say_progress("", is_last=True)
    say(f"The database and {len(made.files):,} files are in {folder}.")
    if made.not_copied:
        say(f"{len(made.not_copied):,} files are in deep storage or missing: see backup.json.")
    say(f"Keep a copy of {keyring_path()} somewhere else. A restore needs it.")


@click.command()
@folder_argument
def restore(folder: Path) -> None:
    """Restore a backup into an empty database.

    Stop all workers and consoles first.
    """
    from resilience.db.connections import orm
    from resilience.db.setup import configure_django

    say_store()
    configure_django()
    from resilience.access.actors import Actor
    from resilience.archive import backups

    with orm():
        held = backups.restore(Actor.local(), folder, _say_files_copied)
    say_progress("", is_last=True)
    say(
        f"The backup is restored. {held:,} unfinished tasks are held, "
        "because they may have made progress after the backup."
    )


def _verify_export(content: bytes, public_key: str, as_json: bool) -> None:
    from resilience.archive.export_format import check_export

    found = check_export(content, public_key)
    summary = f"Task {found.task}: {found.checked:,} records checked, {len(found.faults):,} faults."
    report(as_json, found, "\n".join([*found.faults, *[summary] * bool(found.task)]))
    sys.exit(1 if found.faults else 0)


def _say_files_copied(done: int, total: int) -> None:
    say_progress(f"{done:,} of {total:,} files")


COMMANDS = (verify, export, keys, backup, restore)
