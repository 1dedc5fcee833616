"""A pooler in front of a private PostgreSQL, and replicas of it."""

import signal

import psycopg

from resilience.testing.servers import PostgresServer, Server, find_program


class PgBouncer(Server):
    def __init__(self, postgres):
        super().__init__()
        (self.folder / "users").write_text(f'"resilience" "{postgres.password}"\n')
        self._configure(postgres)

    def start(self):
        self._serve(self._accepts, find_program("pgbouncer"), "pooler.ini")

    def switch_to(self, postgres):
        """Its clients stay connected."""
        self._configure(postgres)
        self.process.send_signal(signal.SIGHUP)

    def _configure(self, postgres):
        (self.folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "pool_mode = transaction\nauth_type = scram-sha-256\nauth_file = users\n"
        )


class Copy(PostgresServer):
    """A base backup of `primary`, which starts as if from a snapshot of its disk."""

    options = ()

    def __init__(self, primary):
        Server.__init__(self)
        self.password = primary.password
        source = ("-d", primary.url("postgres"), "--checkpoint=fast", "--no-sync", "--no-manifest")
        if self._spawn(find_program("pg_basebackup"), "-D", "data", *source, *self.options).wait():
            raise self._failure("pg_basebackup")
        self.configure("fsync = off")

    def configure(self, *lines):
        with (self.folder / "data" / "postgresql.auto.conf").open("a") as file:
            file.write("\n".join([*lines, ""]))

    def ask(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            return connection.execute(statement).fetchone()[0]


class Replica(Copy):
    options = ("--write-recovery-conf",)

    def stop_streaming(self):
        self.configure("primary_conninfo = ''")
        self.process.send_signal(signal.SIGHUP)

    def is_streaming(self):
        return self.ask("SELECT count(*) FROM pg_stat_wal_receiver") > 0

    def promote(self):
        assert self.ask("SELECT pg_promote()")
