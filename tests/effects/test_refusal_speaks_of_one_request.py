"""A 4xx or a failed connection means "not done" only if the call sent nothing else that landed."""

import asyncio
import contextlib
import datetime
import ipaddress
import os
import platform
import smtplib
import socket
import ssl
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import httpx2
import openai
import psycopg
import pytest
import requests
from aiosmtpd.controller import Controller
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from urllib3 import Retry

from resilience import File, NotDone, TaskHeld, emit, llm, tool, workflow
from resilience.db.models import Setting, Task
from resilience.engine.event_loop import shared_loop
from resilience.integrations.http import Http
from resilience.testing.loopback import Loopback
from resilience.testing.servers import free_port
from tests.support import AT_ONCE, ROOT, embedded_in, run, shown, task_of

HANG_UP = 0


class Payments(Loopback):
    """It keeps connections alive. A path answers with the statuses scripted for it, then 200."""

    def __init__(self):
        super().__init__()
        self.script = {}
        self.charges = []
        self.ports = set()

    def handle(self, call):
        statuses = self.script.get(call.path)
        status = statuses.pop(0) if statuses else 200
        self.ports.add(call.client_address[1])
        if call.command == "POST" and not 400 <= status < 500:
            self.charges.append(call.path)
        call.protocol_version, call.close_connection = "HTTP/1.1", status == HANG_UP
        call.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if status != HANG_UP:
            call.answer(status, {}, {"Location": "/moved", "Retry-After-Ms": "1"})


@pytest.fixture
def payments():
    with Payments() as started:
        yield started


def on_the_loop(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, shared_loop().watchdog.loop).result()


class Client:
    """A real client, made before any task, as `send(method, url)` that raises on a 4xx."""

    def __init__(self, name, context=None, authority=True):
        self.name, self.is_async = name, "async" in name or name == "aiohttp"
        self._context, self._authority = context, authority
        self._client = on_the_loop(self._make())

    async def _make(self):
        if self.name == "aiohttp":
            return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=self._context or True))
        if self.name in ("requests", "urllib"):
            return requests.Session()
        library = httpx2 if "httpx2" in self.name else httpx
        kind = library.AsyncClient if self.is_async else library.Client
        return kind(follow_redirects=True, verify=self._context or False)

    async def send(self, method, url):
        body = b"{}" if method == "POST" else None
        if self.name == "urllib":
            urllib.request.urlopen(url, body, context=self._context).read()
        elif self.name == "requests":
            self._client.request(method, url, data=body, verify=self._authority).raise_for_status()
        elif self.name == "aiohttp":
            async with self._client.request(method, url, data=body, raise_for_status=True) as got:
                await got.read()
        else:
            answer = self._client.request(method, url, content=body)
            (await answer if self.is_async else answer).raise_for_status()

    def as_function(self, body):
        """`body` is a coroutine function, which with a blocking client never really awaits."""

        def blocking():
            with contextlib.suppress(StopIteration):
                body().send(None)

        return body if self.is_async else blocking

    async def close(self):
        closing = (getattr(self._client, "aclose", None) or self._client.close)()
        if self.is_async:
            await closing


CLIENTS = ["httpx", "httpx async", "httpx2", "httpx2 async", "requests", "urllib", "aiohttp"]


@pytest.fixture(params=CLIENTS)
def client(request):
    made = Client(request.param)
    yield made
    on_the_loop(made.close())


def outcome(function):
    """`done` if the engine retried it alone, and `unknown` if it held the task for a person."""
    charge = tool(name="charge", backoff=AT_ONCE)(function)
    task = task_of(lambda: charge())
    with contextlib.suppress(TaskHeld):
        task.run()
    return shown(task).effects[0].state


def test_one_refused_write_is_retried_after_reads_on_a_kept_connection(client, payments):
    on_the_loop(client.send("GET", f"{payments.url}/warm"))
    payments.script = {"/order": [302], "/charge": [429]}

    async def charge():
        await client.send("GET", f"{payments.url}/order")
        await client.send("POST", f"{payments.url}/charge")

    assert outcome(client.as_function(charge)) == "done"
    assert payments.charges == ["/charge"]
    # urllib keeps no connection, and aiohttp drops one whose answer it did not read.
    assert len(payments.ports) == 1 or client.name in ("urllib", "aiohttp")


@pytest.mark.parametrize("redirect", [303, 307])
def test_a_refusal_after_a_redirect_proves_nothing(client, payments, redirect):
    on_the_loop(client.send("GET", f"{payments.url}/warm"))
    payments.script = {"/charge": [redirect], "/moved": [429]}

    async def charge():
        await client.send("POST", f"{payments.url}/charge")

    assert outcome(client.as_function(charge)) == "unknown"
    assert payments.charges == ["/charge"]


@pytest.mark.parametrize("first", [200, 500, HANG_UP, 429])
def test_an_earlier_write_counts_unless_it_was_refused_too(client, payments, first):
    payments.script = {"/reserve": [first], "/charge": [429]}

    async def charge():
        with contextlib.suppress(Exception):
            await client.send("POST", f"{payments.url}/reserve")
        await client.send("POST", f"{payments.url}/charge")

    assert outcome(client.as_function(charge)) == ("done" if first == 429 else "unknown")
    assert payments.charges.count("/reserve") == 1


@pytest.mark.parametrize("has_written", [False, True])
def test_a_failed_connection_speaks_only_of_itself(client, payments, has_written):
    addresses = [f"http://127.0.0.1:{free_port()}", payments.url]

    async def charge():
        if has_written:
            await client.send("POST", f"{payments.url}/reserve")
        await client.send("POST", f"{addresses.pop(0)}/charge")

    assert outcome(client.as_function(charge)) == ("unknown" if has_written else "done")
    assert payments.charges == ["/reserve" if has_written else "/charge"]


@pytest.mark.parametrize("first", [500, HANG_UP, 429])
@pytest.mark.parametrize("library", ["urllib3", "openai"])
def test_a_clients_own_retry_hides_no_request(payments, library, first):
    payments.script = {"/charge": [first, 429]}
    session = requests.Session()
    retry = Retry(1, allowed_methods=None, status_forcelist=[429, 500], raise_on_status=False)
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))

    def charge():
        if library == "urllib3":
            session.post(f"{payments.url}/charge", json={}).raise_for_status()
        else:
            sdk = openai.OpenAI(base_url=payments.url, api_key="none", max_retries=1)
            sdk.post("/charge", body={}, cast_to=object)

    assert outcome(charge) == ("done" if first == 429 else "unknown")
    assert payments.charges == ["/charge"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path_factory.mktemp("tls") / "both.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + signed.public_bytes(pem))
    return str(path)


@pytest.mark.parametrize("name", CLIENTS)
def test_opening_and_closing_tls_is_no_write(name, certificate):
    payments, serving = Payments(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(certificate)
    payments._server.socket = serving.wrap_socket(payments._server.socket, server_side=True)
    payments.script = {"/charge": [429]}
    context = ssl.create_default_context(cafile=certificate)
    clients = [Client(name, context, certificate) for _ in range(2)]

    async def charge():
        try:
            await clients[-1].send("POST", f"{payments.url.replace('http', 'https')}/charge")
        finally:
            await clients.pop().close()

    with payments:
        assert outcome(clients[0].as_function(charge)) == "done"
    assert payments.charges == ["/charge"]


def post(url):
    urllib.request.urlopen(url, b"{}").read()


def in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


_POOL = ThreadPoolExecutor(1)


@pytest.mark.parametrize(
    "elsewhere",
    [
        in_a_thread,
        lambda work: _POOL.submit(work).result(),
        lambda work: in_a_thread(lambda: _POOL.submit(work).result()),
        lambda work: asyncio.run(asyncio.to_thread(work)),
    ],
    ids=["thread", "older pool", "both", "to_thread"],
)
@pytest.mark.parametrize("status", [200, 429])
def test_requests_of_the_tools_own_threads_count(payments, elsewhere, status):
    _POOL.submit(int).result()
    payments.script = {"/reserve": [status], "/charge": [429]}

    def reserve():
        with contextlib.suppress(OSError):
            post(f"{payments.url}/reserve")

    def charge():
        elsewhere(reserve)
        post(f"{payments.url}/charge")

    assert outcome(charge) == ("unknown" if status == 200 else "done")
    assert payments.charges.count("/reserve") == 1


@pytest.mark.parametrize("kind", ["thread", "asyncio task"])
def test_work_that_is_left_running_may_still_write(payments, kind):
    payments.script, release, started = {"/charge": [429]}, threading.Event(), []

    def with_a_thread():
        threading.Thread(target=release.wait).start()
        post(f"{payments.url}/charge")

    async def with_a_task():
        started.append(asyncio.create_task(asyncio.sleep(60)))
        post(f"{payments.url}/charge")

    assert outcome(with_a_thread if kind == "thread" else with_a_task) == "unknown"
    release.set()
    for task in started:
        task.get_loop().call_soon_threadsafe(task.cancel)


def test_a_write_beside_the_refused_one_counts(payments):
    payments.script = {"/charge": [429]}
    http = httpx.AsyncClient(base_url=payments.url, verify=False)

    async def charge():
        refused = asyncio.Event()

        async def reserve():
            await refused.wait()
            await http.post("/reserve", json={})

        async def pay():
            answer = await http.post("/charge", json={})
            refused.set()
            answer.raise_for_status()

        await asyncio.gather(reserve(), pay())

    assert outcome(charge) == "unknown"
    assert payments.charges == ["/reserve"]


def after(first, payments):
    """The outcome of a tool that does `first`, and whose write is then refused once."""
    payments.script = {"/charge": [429]}

    def charge():
        first()
        post(f"{payments.url}/charge")

    return outcome(charge)


def test_a_mail_counts(payments):
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope.content)
            return "250 OK"

    server = Controller(inbox := Inbox(), hostname="127.0.0.1", port=free_port())
    server.start()
    with smtplib.SMTP("127.0.0.1", server.port, local_hostname="test") as smtp:
        assert after(lambda: smtp.sendmail("a@test", "b@test", "Hello"), payments) == "unknown"
    server.stop()
    assert len(inbox) == 1


def test_bytes_on_any_other_connection_count(payments):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as kept,
    ):
        assert after(lambda: kept.sendall(b"INCR sold\r\n"), payments) == "unknown"


@pytest.mark.parametrize("start", [lambda: subprocess.run(["true"]), lambda: os.system("true")])
def test_another_program_counts(payments, start):
    assert after(start, payments) == "unknown"


def test_a_task_that_the_tool_started_counts(payments):
    notify = workflow(name="notify")(lambda: None)
    assert after(notify.start, payments) == "unknown"
    assert Task.objects.filter(workflow="notify").count() == 1


def test_a_write_through_django_counts_and_a_query_does_not(payments):
    assert after(lambda: Setting.objects.count(), payments) == "done"
    assert (
        after(lambda: Setting.objects.filter(name="none").update(value=""), payments) == "unknown"
    )


@pytest.mark.only_on("postgres")
def test_a_write_through_psycopg_counts_and_a_query_does_not(payments):
    with psycopg.connect(os.environ["RESILIENCE_DATABASE_URL"], autocommit=True) as theirs:
        theirs.execute("CREATE TEMPORARY TABLE sold (item text)")
        assert after(lambda: theirs.execute("SELECT * FROM sold"), payments) == "done"
        assert after(lambda: theirs.execute("INSERT INTO sold VALUES ('a')"), payments) == "unknown"
        assert theirs.execute("SELECT count(*) FROM sold").fetchone() == (1,)


def test_what_changes_nothing_at_a_target_does_not_count(payments, model):
    model.when("receipt", "Thank you")
    search = tool(name="search", read_only=True)(lambda: post(f"{payments.url}/search"))

    def harmless():
        search()
        llm.ask("Word the receipt.")
        emit("Charging")
        File.from_bytes(b"receipt", "receipt.txt")
        platform.architecture()
        with socket.socket(type=socket.SOCK_DGRAM) as metrics:
            metrics.bind(("127.0.0.1", 0))
            metrics.connect(metrics.getsockname())
            metrics.send(b"charges:1|c")

    assert after(harmless, payments) == "done"
    assert payments.charges.count("/charge") == 1


def test_the_authors_word_covers_the_whole_call(payments):
    def charge():
        post(f"{payments.url}/token")
        if len(payments.charges) == 1:
            raise NotDone from ConnectionError()

    assert outcome(charge) == "done"


def test_another_tasks_write_does_not_count(payments):
    began, written = threading.Event(), threading.Event()
    other = tool(name="other")(lambda: post(f"{payments.url}/other"))
    flow = workflow(name="neighbour")(lambda: other())
    threading.Thread(target=lambda: [began.wait(), flow.run(), written.set()]).start()
    assert after(lambda: [began.set(), written.wait()], payments) == "done"


_IMPORTS_LATE = """
import sys
from resilience import Backoff, tool, workflow

@tool
def first() -> list[str]:
    return [name for name in ("httpx", "httpx2", "aiohttp", "requests") if name in sys.modules]

@tool(backoff=Backoff(first=0))
def charge() -> None:
    import httpx
    httpx.post(sys.argv[1] + "/charge", json={}, verify=False).raise_for_status()

@workflow
def sell() -> list[str]:
    loaded = first()
    charge()
    return loaded

print(sell.run())
"""


@pytest.mark.only_on("sqlite")
def test_no_client_is_imported_and_one_that_a_tool_imports_is_watched(payments, tmp_path):
    payments.script = {"/charge": [429]}
    command = (sys.executable, "-c", _IMPORTS_LATE, payments.url)
    assert run(*command, env=embedded_in(tmp_path), cwd=ROOT) == "[]\n"
    assert payments.charges == ["/charge"]


def test_writes_on_a_pool_keep_their_keys_when_a_resend_orders_them_otherwise(shop):
    http, orders = Http(shop.url), [["b", "a"], ["a", "b"]]

    @tool(idempotent=True, backoff=AT_ONCE)
    def refund_both() -> None:
        first, has_sent = orders.pop()[0], threading.Event()

        def refund(order):
            if order != first:
                has_sent.wait()
            try:
                http.post("/refunds", json={"order": order, "cents": 1})
            finally:
                has_sent.set()

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(refund, "ab"))
        if orders:
            raise TimeoutError

    task_of(lambda: refund_both()).run()
    assert ([one.body["order"] for one in shop.log], len(shop.requests)) == (["a", "b"], 4)
