"""A connection to SQLite is used again, and its next user inherits nothing from the last."""

import pytest
from django.db import connection

from resilience.db.connections import off_thread
from resilience.db.models import Setting
from resilience.db.sqlite import base

pytestmark = pytest.mark.only_on("sqlite")

READ = "SELECT value FROM resilience_setting WHERE name = 'probe'"


def test_unread_rows_do_not_keep_a_closed_connection_on_an_old_snapshot(monkeypatch):
    # Earlier tests may have filled the pool.
    monkeypatch.setattr(base, "_MOST_IDLE", 100)
    Setting.write("probe", "old")
    cursor, kept = connection.cursor(), connection.connection
    cursor.execute("SELECT name FROM resilience_setting").fetchone()
    off_thread(lambda: Setting.write("probe", "new"))
    assert kept.execute(READ).fetchall() == [("old",)]
    connection.close()
    assert kept.execute(READ).fetchall() == [("new",)]


def test_closing_a_connection_rolls_back_its_open_transaction():
    Setting.write("probe", "committed")
    connection.cursor().execute("BEGIN IMMEDIATE")
    Setting.objects.filter(name="probe").update(value="abandoned")
    connection.close()
    assert Setting.read("probe") == "committed"
