"""The commands that run until they are stopped: demo, up, web and worker."""

import gc
import os
import socket
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

import click

from console import folders
from console.cli.shared import DEFAULT_APP, READY, app_option, django_option, say
from resilience.limits import DEFAULT_SLOTS, PARKED_BYTES, PARKED_SECONDS, PARKED_TASKS

_GRACE_SECONDS = 25.0
_MEGABYTE = 1024 * 1024
# Start-up is mostly imports. Collecting garbage among them would add a tenth to its time.
_STARTING_GC_THRESHOLD = 100_000

host_option = click.option("--host", default="127.0.0.1", show_default=True)
port_option = click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
slots_option = click.option(
    "--slots",
    type=click.IntRange(1, 10_000),
    default=DEFAULT_SLOTS,
    show_default=True,
    help="How many tasks run at once.",
)
grace_option = click.option(
    "--grace",
    type=click.FloatRange(0),
    default=_GRACE_SECONDS,
    show_default=True,
    help="Seconds that running steps get to finish after SIGTERM.",
)


class WorkerOptions(NamedTuple):
    """The options that only `resilience worker` has."""

    django_settings: str | None = None
    queues: Sequence[str] = ()
    ready_port: int | None = None
    ready_host: str = ""
    park: int = PARKED_TASKS
    park_memory: int = PARKED_BYTES // _MEGABYTE
    park_for: float = PARKED_SECONDS


_PLAIN_WORKER = WorkerOptions()


@click.command()
@port_option
def demo(port: int) -> None:
    """Run the console on the embedded store, with example tasks flowing."""
    # Examples must never land in a production database.
    for name in ("DATABASE", "REDIS", "CONSOLE"):
        os.environ.pop(f"RESILIENCE_{name}_URL", None)
    os.environ.pop("RESILIENCE_ARCHIVE", None)

    _serve([str(folders.AGENTS)], ("127.0.0.1", port), is_demo=True)


@click.command()
@app_option
@host_option
@port_option
@slots_option
@grace_option
@click.option("--reload", "reloads", is_flag=True, help="Restart when the agents' code changes.")
def up(apps: Sequence[str], host: str, port: int, slots: int, grace: float, reloads: bool) -> None:
    """Run the console and a worker in one process."""
    apps = apps or [DEFAULT_APP]
    if not reloads:
        _serve(apps, (host, port), slots, grace)
    from console.reloading import run_and_reload

    options = [f"--host={host}", f"--port={port}", f"--slots={slots}", f"--grace={grace}"]
    run_and_reload(["up", *options, *(f"--app={app}" for app in apps)], apps)


@click.command()
@host_option
@port_option
def web(host: str, port: int) -> None:
    """Run the console and the REST API, with no worker."""
    _serve([], (host, port))


@click.command()
@app_option
@slots_option
@grace_option
@django_option
@click.option("--queue", "queues", multiple=True, help="Serve only this queue's workflows.")
@click.option("--ready-port", type=click.IntRange(0, 65535), help="Serve /readyz on this port.")
@click.option("--ready-host", default="127.0.0.1", show_default=True)
@click.option(
    "--park",
    type=click.IntRange(0, 100_000),
    default=_PLAIN_WORKER.park,
    show_default=True,
    help="How many waiting tasks stay in memory. The others are replayed when they wake.",
)
@click.option(
    "--park-memory",
    type=click.IntRange(1),
    default=_PLAIN_WORKER.park_memory,
    show_default=True,
    help="Megabytes that those tasks may take.",
)
@click.option(
    "--park-for",
    type=click.FloatRange(0),
    default=_PLAIN_WORKER.park_for,
    show_default=True,
    help="Seconds that a waiting task stays in memory.",
)
def worker(apps: Sequence[str], slots: int, grace: float, **options: Any) -> None:
    """Run a worker."""
    _serve(apps or [DEFAULT_APP], None, slots, grace, WorkerOptions(**options))


def _serve(
    apps: Sequence[str],
    address: tuple[str, int] | None,
    slots: int = DEFAULT_SLOTS,
    grace: float = _GRACE_SECONDS,
    options: WorkerOptions = _PLAIN_WORKER,
    *,
    is_demo: bool = False,
) -> NoReturn:
    """Run a worker for `apps`, a web server at `address`, or both, until a signal stops them."""
    usual_threshold = gc.get_threshold()[0]
    gc.set_threshold(_STARTING_GC_THRESHOLD)
    from console.logs import configure_logging
    from console.shutdown import Lifetime
    from resilience.db.config import config
    from resilience.db.connections import off_thread
    from resilience.db.setup import configure_as_guest, configure_django, open_store

    configure_logging()
    if options.django_settings:
        configure_as_guest(options.django_settings)
    configure_django("console.settings" if address else None)
    open_store()
    from resilience.worker.loading import in_queues, load_apps

    workflows = in_queues(load_apps(apps), options.queues) if apps else []
    if is_demo:
        from console.demo import feed_examples, simulate_services

        simulate_services()
    lifetime, server, queue_worker = Lifetime(grace), None, None
    if address:
        from console.server import WebServer

        server = WebServer(*address)
    from console.maintenance import feature_jobs
    from resilience.worker.maintenance import Scheduler

    scheduler = Scheduler(feature_jobs(has_worker=bool(workflows)))
    scheduler.start()
    if workflows:
        from resilience.integrations.llm.providers import import_sdks
        from resilience.worker.parking import ParkingLimits
        from resilience.worker.queue_worker import QueueWorker

        import_sdks()
        # The queue is named after the host, so that a restart leaves no new queue in Redis.
        probe_queue = (
            ""
            if options.ready_port is None
            else f"@{socket.gethostname()}:{options.ready_port or os.getpid()}"
        )
        queue_worker = QueueWorker(workflows, slots, probe_queue)
        queue_worker.parking.limits = ParkingLimits(
            options.park, options.park_memory * _MEGABYTE, options.park_for
        )
        queue_worker.join()
    lines = [f"Store      {config().describe()}"]
    if queue_worker:
        lines.append(f"Worker     {slots} slots for {', '.join(workflows)}")
    if queue_worker and options.ready_port is not None:
        from console.readiness import serve_readiness

        ready = serve_readiness(options.ready_host, options.ready_port, queue_worker.why_not_ready)
        lines.append(f"Readiness  {ready}")
    if is_demo:
        lines.append("Services   The model, the shop and the suppliers are simulated.")
    if server:
        server.start()
        lines += [f"Console    {server.address}", f"Sign in    {off_thread(_way_to_sign_in)}"]
    say("\n".join((READY, *(f"  {line}" for line in lines))))
    if not workflows:
        # Load the Parquet library now, so that the first archived task opens quickly.
        threading.Thread(target=import_module, args=["resilience.archive.parquet"]).start()
    if is_demo:
        threading.Thread(target=feed_examples, daemon=True).start()
    # What has been loaded by now never becomes garbage, and each full collection would visit it.
    gc.freeze()
    # Restore the usual threshold, unless the user's code has set its own.
    if gc.get_threshold()[0] == _STARTING_GC_THRESHOLD:
        gc.set_threshold(usual_threshold)
    lifetime.serve(queue_worker, server, scheduler)


def _way_to_sign_in() -> str:
    """Return a one-time sign-in link in embedded mode, or else say how to get one."""
    from resilience.access import sign_in
    from resilience.access.actors import Actor
    from resilience.db.config import config
    from resilience.errors import NotFound

    hint = "run `resilience link` for a one-time link"
    # A production process's output goes to logs, where no credential belongs.
    if not config().embedded:
        return hint
    try:
        link = sign_in.create_sign_in_link(Actor.local())
    except NotFound:
        return hint
    return f"{link}\n             It works once, within an hour. `resilience link` makes another."


COMMANDS = (demo, up, web, worker)
