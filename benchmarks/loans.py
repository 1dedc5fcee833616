"""Generate a day of loan applications, as signed checkpoints whose text is real English."""

import json
import random
import re
import sysconfig
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import cycle
from pathlib import Path
from typing import Any

from django.db import connection

from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.records.checkpoints import Record, seal
from resilience.db.records.hash_chain import Link, task_link
from resilience.db.statements import columns
from resilience.hashing import input_hash, json_object

STEPS = 10
_SENTENCE = re.compile(r"(?<=[.\"] )[A-Z][a-z]* [A-Za-z ,'()-]{30,240}\.")
_INSTRUCTION = "You assess loan applications. Answer in JSON, and give reasons from the file alone."
_TASK = "id, workflow, identity, subject, trace_id, input, input_hash, output, status, priority"


class Prose:
    """A source of English text: the distinct sentences of the installed Python sources, shuffled.

    A sentence repeats only after all the others, which is further back than the compressor looks.
    """

    def __init__(self, rng: random.Random) -> None:
        found = set()
        for folder in {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")}:
            for file in Path(folder).rglob("*.py"):
                text = file.read_text(errors="replace").replace('"""', '""" ').replace("#", "")
                found.update(_SENTENCE.findall(" ".join(text.split())))
        sentences = rng.sample(sorted(found), len(found))
        self.megabytes = sum(map(len, sentences)) / 1e6
        self._rng, self._sentences = rng, cycle(sentences)

    def __call__(self, usual: int) -> str:
        """Return about `usual` sentences, of about 75 characters each."""
        count = max(round(self._rng.lognormvariate(0, 0.5) * usual), 1)
        return " ".join(next(self._sentences) for _ in range(count))


def steps(rng: random.Random, prose: Prose, who: str) -> Iterator[tuple[str, Any, Any]]:
    """Yield the path, arguments and output of each step of one application."""
    applicant = {"name": who, "age": rng.randint(18, 80), "income": rng.randrange(10**5)}
    yield "intake", {"form": who}, {"applicant": applicant, "purpose": prose(2)}
    credit = {"credit_score": rng.randint(300, 850), "bureau": rng.choice("ABC")}
    credit["accounts"] = [
        {"kind": rng.choice(["card", "car", "home"]), "balance": rng.randrange(10**6) / 100}
        for _ in range(rng.randint(1, 6))
    ]
    yield "credit", {"applicant": applicant}, credit
    yield "fraud", {"applicant": applicant}, {"risk": round(rng.random(), 3), "flags": []}
    for name, field, length in (
        ("extract", "facts", 8),
        ("assess", "reasons", 5),
        ("letter", "body", 12),
    ):
        answer = {field: prose(length), "confidence": round(rng.random(), 2)}
        messages = [
            {"role": "system", "content": _INSTRUCTION},
            {"role": "user", "content": prose(4)},
        ]
        turn = {"text": json.dumps(answer), "calls": [], "model": "large", "finish": "stop"}
        yield f"{name}/llm", {"messages": messages}, turn
        yield name, {"applicant": applicant}, answer
    yield "decide", {"score": credit["credit_score"]}, {"approved": rng.random() < 0.6}


def fill(tasks: int) -> float:
    """Insert tasks that ended two to three days ago, and return the MB of distinct text in them."""
    rng, began = random.Random(1), now() - timedelta(days=3)
    prose, rows = Prose(rng), []
    with connection.cursor() as cursor:
        with cursor.copy(f"COPY resilience_checkpoint ({columns(Record)}) FROM STDIN") as copy:
            for number in range(1, tasks + 1):
                trace, who = rng.randbytes(16).hex(), f"customer-{rng.randrange(tasks)}"
                start = moment = began + timedelta(days=number / tasks)
                link = task_link(trace)
                for path, arguments, output in steps(rng, prose, who):
                    times = moment, (moment := moment + timedelta(seconds=rng.expovariate(1)))
                    record = _record(number, trace, link, path, arguments, output, *times)
                    copy.write_row(record)
                    link = record.link
                given = json.dumps({"form": who})
                rows.append(
                    (
                        number,
                        "lend",
                        trace,
                        who,
                        trace,
                        given,
                        trace,
                        "true",
                        "succeeded",
                        0,
                        start,
                        start,
                        moment,
                    )
                )
        with cursor.copy(
            f"COPY resilience_task ({_TASK}, due_at, created_at, ended_at) FROM STDIN"
        ) as copy:
            for row in rows:
                copy.write_row(row)
        cursor.execute("SELECT setval('resilience_task_id_seq', %s)", [tasks])
        cursor.execute("VACUUM ANALYZE")
    return prose.megabytes


def _record(
    task: int,
    trace: str,
    after: Link,
    path: str,
    arguments: Any,
    output: Any,
    start: datetime,
    end: datetime,
) -> Record:
    texts = {name: json.dumps(one, separators=(",", ":")) for name, one in arguments.items()}
    name = path.rpartition("/")[2]
    return seal(
        keyring(),
        **dict.fromkeys(("degraded", "effects", "author", "reason", "input_refs"), ""),
        **dict.fromkeys(("revision", "schema_version", "attempt"), 1),
        task_id=task,
        path=path,
        kind="model" if name == "llm" else "agent",
        name=name,
        version=str(1 + task // 30_000),
        state="done",
        trace_id=trace,
        input=json_object(texts),
        input_hash=input_hash(texts),
        output=json.dumps(output, separators=(",", ":")),
        started_at=start,
        created_at=end,
        follows=after.reference,
    )
