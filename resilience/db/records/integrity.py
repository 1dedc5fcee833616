"""Checks a task as a whole: its signature, its input and output, and its chain of records."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from resilience import step_paths
from resilience.db.keyring import PublicKeys, keyring
from resilience.db.records.checkpoints import Record, is_signed
from resilience.db.records.hash_chain import Link, gaps_in, heads_of, task_link
from resilience.db.records.ledger import Entry
from resilience.db.records.questions import QuestionRecord
from resilience.db.records.task_signatures import Signed, SignedTask, digest_of


class TaskRecords(NamedTuple):
    """All that is signed for one task. The checkpoints need no input or output."""

    task: SignedTask
    input: str
    output: str | None
    checkpoints: Sequence[Record]
    entries: Sequence[Entry]
    answers: Sequence[QuestionRecord]
    # The identities of its child tasks, and of those that were erased.
    children: Sequence[str]


class IntegrityProblem(NamedTuple):
    """One piece of evidence that a task's records were changed."""

    path: str
    problem: str
    # What to put in `Signed.accepted`. If it is empty, signing the task again fixes the problem.
    reference: str = ""


class Inspection(NamedTuple):
    """The result of checking a task: its problems, and the heads of its hash chain."""

    integrity_problems: list[IntegrityProblem]
    heads: list[str]
    # What to sign to accept the task as it is now.
    signed: Signed


def inspect_task(stored: TaskRecords, keys: PublicKeys | None = None) -> Inspection:
    """Check a task's signature, input, output and hash chain for evidence of changes."""
    task, found = stored.task, Signed(digest_of(stored.input), digest_of(stored.output))
    integrity_problems, signed = [], task.verified(keys)
    if signed is None:
        integrity_problems.append(IntegrityProblem("", "its signature does not hold"))
        signed = found
    if found.input_digest != signed.input_digest:
        integrity_problems.append(
            IntegrityProblem(step_paths.INPUT, "its input does not match its signature")
        )
    if stored.output is not None and found.output_digest != signed.output_digest:
        integrity_problems.append(IntegrityProblem("", "its output does not match its signature"))
    links = [task_link(identity) for identity in (task.identity, *stored.children)]
    links += [one.link for one in stored.checkpoints]
    links += [one.link for one in stored.entries] + [one.link for one in stored.answers]
    heads = heads_of(links)
    gaps = gaps_in([*links, Link("", signed.follows)])
    in_chain = [_gap(reference, holder) for reference, holder in gaps.items()]
    unsigned = set(heads).difference(signed.follows.split())
    in_chain += _untrusted_revisions(stored.checkpoints, unsigned, signed, keys or keyring())
    accepted = signed.accepted.split()
    in_chain = [flaw for flaw in in_chain if flaw.reference not in accepted]
    accepted += [flaw.reference for flaw in in_chain]
    return Inspection(
        integrity_problems + in_chain, heads, found._replace(accepted=" ".join(accepted))
    )


def _gap(reference: str, holder: Link) -> IntegrityProblem:
    where = f"before `{holder.path}`" if holder.path else "among its latest"
    if "." in reference:
        return IntegrityProblem(
            holder.path, f"a ledger entry {where} is missing or out of date", reference
        )
    return IntegrityProblem(holder.path, f"a record {where} is missing", reference)


def _untrusted_revisions(
    checkpoints: Sequence[Record], unsigned: set[str], signed: Signed, keys: PublicKeys
) -> Iterator[IntegrityProblem]:
    """Yield a problem for each latest revision that cannot be trusted.

    `unsigned` has the heads that the task's signature does not cover.
    """
    latest = {one.path: one for one in sorted(checkpoints, key=lambda one: one.revision)}
    for one in latest.values() if unsigned else ():
        # Running its step again, as for other damage, could drop an edit that it hides.
        if one.link.reference in unsigned and not is_signed(keys, one):
            problem = f"the signature of the latest revision of `{one.path}` does not hold"
            yield IntegrityProblem(one.path, problem, one.link.reference)
    if (edit := latest.get(step_paths.INPUT)) and edit.output_hash != signed.input_digest:
        yield IntegrityProblem(
            step_paths.INPUT, "its input is not the one last saved", edit.link.reference
        )
