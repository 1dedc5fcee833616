"""The signed file format of an exported task. Checking a file needs no database and no secret."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from itertools import chain
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from resilience import limits
from resilience.db.keyring import Keyring, PublicKeys, id_of_key, message_of
from resilience.db.records.checkpoints import Record, Verdict, verify
from resilience.db.records.deltas import Expander
from resilience.db.records.integrity import TaskRecords, inspect_task
from resilience.db.records.ledger import Entry
from resilience.db.records.questions import QuestionRecord
from resilience.db.records.task_signatures import SignedTask
from resilience.errors import InvalidValue

FORMAT = "resilience.export.2"
_KEY_BYTES = 32
_READABLE = json.JSONEncoder(indent=1, ensure_ascii=False)
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


class _Content(BaseModel):
    format: Literal["resilience.export.1", "resilience.export.2"]
    exported_at: AwareDatetime
    # Every public key so far, by id. The file's signature vouches for the earlier ones.
    keys: dict[str, str]
    task: dict[str, Any]
    checkpoints: list[Record]
    effects: list[Entry]
    answers: list[QuestionRecord]
    # The identities of its child tasks.
    children: list[str] = []


@dataclass(frozen=True)
class Checked:
    """The result of checking an exported task: how many records were checked, and any faults."""

    task: str
    exported_at: datetime | None
    checked: int
    faults: list[str]


def signed_export(keys: Keyring, **parts: Any) -> bytes:
    """Return the bytes of an export file that holds `parts`, signed with the current key."""
    public = {key_id: key.hex() for key_id, key in keys.public.items()}
    content = to_jsonable_python({"format": FORMAT, "keys": public, **parts})
    seal = {"key_id": keys.key_id, "signature": keys.sign(_message(content))}
    file = io.BytesIO()
    # Encode in pieces, here and for the hash, so that only one more copy of the text is in memory.
    for piece in _READABLE.iterencode({**content, **seal}):
        file.write(piece.encode())
        _check_size(file.tell())
    return file.getvalue()


def check_export(file: bytes, public_key: str) -> Checked:
    """Check an export's signature against a public key, and then each record in the export."""
    key, (content, key_id, signature) = _parse_key(public_key), _parse(file)
    if id_of_key(key) != key_id:
        fault = f"The file names key {key_id[:16]!r}, but the public key given is {id_of_key(key)}."
        return Checked("", None, 0, [fault])
    if not PublicKeys([key]).verifies(key_id, _message(content), signature):
        return Checked("", None, 0, ["The file has been changed since it was signed."])
    try:
        export = _Content.model_validate(content)
    except ValidationError:
        raise InvalidValue("The export is in a format that this release does not know.") from None
    keys, faults = PublicKeys(map(bytes.fromhex, export.keys.values())), []
    places = {record[1:3] for record in export.checkpoints}
    expand = _expander_for(export).expand
    for record in export.checkpoints:
        output = expand(record.output, record.source("output"))
        if (verdict := verify(keys, record._replace(output=output))) is not Verdict.VALID:
            faults.append(f"`{record.path}`, revision {record.revision}: {verdict}.")
        if record.revision > 1 and (record.path, record.revision - 1) not in places:
            faults.append(f"`{record.path}`: revision {record.revision - 1} is missing.")
    effects = (one._replace(arguments=expand(one.arguments, one.source)) for one in export.effects)
    signed: Iterator[Entry | QuestionRecord] = chain(effects, export.answers)
    faults += [
        f"`{one.path}`: an effect or an answer does not match its signature."
        for one in signed
        if not keys.verifies(one.key_id, one.message, one.signature)
    ]
    # The first format has no signature of the task itself, and no chain.
    if export.format == FORMAT:
        task = SignedTask._make(export.task[name] for name in SignedTask._fields)
        stored = TaskRecords(
            task=task,
            input=export.task["input"],
            output=export.task["output"],
            checkpoints=export.checkpoints,
            entries=export.effects,
            answers=export.answers,
            children=export.children,
        )
        found = inspect_task(stored, keys)
        faults += [f"The task: {one.problem}." for one in found.integrity_problems]
    checked = len(places) + len(export.effects) + len(export.answers)
    return Checked(str(export.task["id"]), export.exported_at, checked, faults)


def _expander_for(export: _Content) -> Expander:
    """Return what reads the export's deltas, which keep a long conversation's file small."""
    stored = {one.source: one.arguments for one in export.effects}
    for record in export.checkpoints:
        stored |= {record.source("input"): record.input, record.source("output"): record.output}
    return Expander.over(stored)


def _message(content: dict[str, Any]) -> bytes:
    """Return the bytes to sign.

    They come from the parsed content, so white space does not matter.
    """
    total = sha256()
    for piece in _CANONICAL.iterencode(content):
        total.update(piece.encode())
    return message_of(str(content.get("format")), [total.hexdigest()])


def _parse(file: bytes) -> tuple[dict[str, Any], str, str]:
    _check_size(len(file))
    try:
        content = json.loads(file, object_pairs_hook=_reject_duplicate_keys)
        return content, str(content.pop("key_id")), str(content.pop("signature"))
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"The export is not valid JSON: {error}.") from None
    except (LookupError, AttributeError, TypeError):
        raise InvalidValue("That is not an exported task: it has no signature.") from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's members, or raise if a name occurs twice.

    A reader of the file might see the first of the two, while the second is what was checked.
    """
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a name twice")
    return members


def _parse_key(text: str) -> bytes:
    with suppress(ValueError):
        if len(key := bytes.fromhex(text)) == _KEY_BYTES:
            return key
    raise InvalidValue("A public key is 64 hexadecimal digits. `resilience keys` prints them.")


def _check_size(size: int) -> None:
    if size > limits.EXPORT_BYTES:
        raise InvalidValue(f"An export may have at most {limits.EXPORT_BYTES // 2**20} MiB.")
