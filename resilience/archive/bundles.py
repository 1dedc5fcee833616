"""Write bundles, and delete those that are not live. The caller holds the archive's lock.

A bundle is a set of Parquet files that holds all the checkpoints of some tasks. It is `writing`
until the one transaction that points its tasks at it, and a bundle that it replaces is `retired` in
that same transaction. So a task's rows are always in exactly one live place.
"""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import TYPE_CHECKING
from urllib.parse import quote

from resilience.archive.restoring import (
    check_complete,
    record_stale_rows,
    request_restore,
    rows_by_file,
)
from resilience.archive.tier_ages import DEEP_CLASSES, Tier
from resilience.db import connections
from resilience.db.database import Row
from resilience.db.models import Bundle, BundleFile, Task
from resilience.db.object_store import objects
from resilience.errors import ArchiveUnavailable, Conflict, Restoring

if TYPE_CHECKING:
    from resilience.archive.parquet import Batch, Contents

# The most text in one bundle, unless one task has more. This bounds memory use and the cost of an
# erasure.
BUNDLE_BYTES = 32 * 1024 * 1024
_LOCK_LOST = "Another process has taken over the archive. Nothing was lost."


class Writer:
    """A writer of one new bundle. It stores a file for each agent, and reads each file back."""

    def __init__(
        self, tier: str, period: datetime, touched_at: datetime, storage_class: str
    ) -> None:
        self._store = objects(to_write=True)
        self._pending: dict[str, Batch] = {}
        self._pending_bytes = 0
        self.bundle = Bundle.objects.create(
            state=Bundle.WRITING,
            tier=tier,
            storage_class=storage_class if self._store.has_classes else "",
            period=period,
            touched_at=touched_at,
        )

    def add(self, rows: Sequence[Row]) -> None:
        """Buffer checkpoint rows, and write the buffer out if it has grown too large."""
        from resilience.archive import parquet

        for agent, batch in parquet.by_agent(rows).items():
            pending = self._pending.setdefault(agent, parquet.Batch())
            pending.lines += batch.lines
            pending.size += batch.size
            self._pending_bytes += batch.size
            self.bundle.raw_bytes += batch.size
        if self._pending_bytes > BUNDLE_BYTES * 1.25:
            self.flush()

    def flush(self) -> None:
        """Write the buffered checkpoints, as one file for each agent."""
        batches, self._pending, self._pending_bytes = self._pending, {}, 0
        agents = list(batches)
        # One thread compresses the next file while this one stores the previous file. A second
        # compressing thread would need as much memory again.
        with ThreadPoolExecutor(1) as pool:
            files = pool.map(lambda agent: _encode(batches.pop(agent)), agents)
            for agent, file in zip(agents, files, strict=True):
                self._write(agent, *file)

    def make_live(self) -> None:
        """Mark the bundle as live. Call this inside the transaction that points tasks at it."""
        writing = Bundle.objects.filter(id=self.bundle.pk, state=Bundle.WRITING)
        if not writing.update(state=Bundle.LIVE, raw_bytes=self.bundle.raw_bytes):
            raise Conflict(_LOCK_LOST)

    def _write(self, agent: str, content: bytes, contents: "Contents", fields: str | None) -> None:
        """Record a file in the database, store it, and check that it reads back unchanged."""
        from resilience.archive import parquet

        bundle = self.bundle
        when = "date=%Y-%m-%d/hour=%H" if bundle.tier == Tier.WARM else "date=%Y-%m-%d"
        folder = f"{bundle.tier}/agent={quote(agent, safe='')[:200]}/{bundle.period:{when}}"
        key = f"{folder}/{uuid.uuid4().hex}.parquet"
        BundleFile.objects.create(
            bundle=bundle,
            key=key,
            agent=agent,
            size=len(content),
            fields=fields,
            **contents._asdict(),
        )
        # Deep storage cannot be read back at once, so the bytes are first checked in the default
        # storage class.
        is_deep = bundle.storage_class in DEEP_CLASSES
        self._store.put(key, content, "" if is_deep else bundle.storage_class)
        parquet.check(key, stored := self._store.get(key))
        if stored != content:
            raise ArchiveUnavailable(
                f"{key} differs from what was just written. Check the archive's storage."
            )
        if is_deep:
            self._store.remove(key)
            self._store.put(key, content, bundle.storage_class)


def _encode(batch: "Batch") -> tuple[bytes, "Contents", str | None]:
    """Return a batch as a Parquet file, with its contents and the hashes of its field names."""
    from resilience.archive import field_search, parquet

    with parquet.new_cursor() as cursor:
        contents = parquet.load(cursor, batch)
        return parquet.encode(cursor, batch), contents, field_search.fields_of(cursor)


def rewrite(sources: Sequence[Bundle], tier: str, period: datetime, storage_class: str) -> None:
    """Replace the source bundles with one that has only the tasks that still point to them."""
    pointing = Task.objects.filter(bundle_id__in=[one.pk for one in sources])
    summaries: dict[int | None, dict[int, str]] = defaultdict(dict)
    for bundle_id, task_id, summary in pointing.values_list("bundle_id", "id", "outline"):
        summaries[bundle_id][task_id] = summary
    writer = None
    if summaries:
        readable = [request_restore(one) for one in sources if one.pk in summaries]
        if not all(readable):
            raise Restoring("A bundle is being restored from deep storage, which takes hours.")
        writer = Writer(tier, period, max(one.touched_at for one in sources), storage_class)
        for source in (one for one in sources if one.pk in summaries):
            own = summaries[source.pk]
            for rows in check_complete(rows_by_file(source.pk, own, at_once=1), own):
                writer.add(rows)
        writer.flush()
    with connections.atomic():
        live = Bundle.objects.filter(id__in=[one.pk for one in sources], state=Bundle.LIVE)
        if live.update(state=Bundle.RETIRED) != len(sources):
            raise Conflict(_LOCK_LOST)
        if writer:
            writer.make_live()
            still = set(pointing.select_for_update().order_by("id").values_list("id", flat=True))
            pointing.update(bundle_id=writer.bundle.pk)
            gone = (n for some in summaries.values() for n in some if n not in still)
            record_stale_rows(writer.bundle.pk, gone)
    sweep()


def sweep() -> None:
    """Delete the bundles that have been replaced, and those that a crash has left half written."""
    Bundle.objects.filter(state=Bundle.WRITING).update(state=Bundle.RETIRED)
    for bundle in Bundle.objects.filter(state=Bundle.RETIRED):
        for key in bundle.files.values_list("key", flat=True):
            objects().remove(key)
        bundle.delete()
