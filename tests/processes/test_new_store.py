"""A new store is made from the models, and must not differ from one that was migrated."""

import json
import sys

from tests.support import embedded_in, run

# The order of columns and the names that Django makes up depend on a table's history.
DESCRIBE = """
import json, sys
from resilience.db.config import config
from resilience.db.setup import configure_django, open_store
configure_django()
from django.core.management import call_command
from django.db import connection
if sys.argv[1] == "migrated":
    config().make_home()
    call_command("migrate", verbosity=0)
open_store()
cursor, look, facts = connection.cursor(), connection.introspection, []
def rows(query):
    cursor.execute(query)
    return cursor.fetchall()
for table in look.table_names():
    facts += [(table, *column) for column in look.get_table_description(cursor, table)]
    facts += [(table, one) for one in look.get_constraints(cursor, table).values()]
    # Django fills these two after it has migrated, and the product reads neither.
    if table not in ("auth_permission", "django_content_type"):
        facts += rows(f"SELECT '{table}', count(*) FROM {table}")
facts += rows("SELECT name FROM resilience_setting")
facts += rows("SELECT app, name FROM django_migrations")
if config().embedded:
    facts += rows("SELECT type, tbl_name FROM sqlite_master")
    facts += rows("SELECT sql FROM sqlite_master WHERE type = 'index' AND sql LIKE '% WHERE %'")
else:
    ours = "'public'::regnamespace"
    facts += rows(f"SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = {ours}")
    facts += rows("SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal")
    facts += rows("SELECT tablename, split_part(indexdef, ' ON ', 2) FROM pg_indexes")
    facts += rows(
        "SELECT relname, relpersistence, reloptions FROM pg_class "
        f"WHERE relkind = 'r' AND relnamespace = {ours}"
    )
print(json.dumps(sorted(map(repr, facts))))
"""


def test_a_new_store_is_the_same_as_a_migrated_one(request, tmp_path):
    def describe(how):
        env = embedded_in(tmp_path / how)
        if request.config.getoption("store") == "postgres":
            env["RESILIENCE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
        return json.loads(run(sys.executable, "-c", DESCRIBE, how, env=env))

    new, migrated = describe("new"), describe("migrated")
    assert set(new) ^ set(migrated) == set()
    assert len(new) == len(migrated) > 500
