"""Every Redis client checks the server's certificate, and takes the options in the address."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from resilience.db.config import parse_redis_url
from resilience.errors import SetupError
from resilience.testing.servers import RedisServer, find_program
from tests.support import run

pytestmark = pytest.mark.only_on("postgres")

# For each address, what became of each client.
CLIENTS = """
import asyncio, json, os, sys
from resilience.worker import celery_adapter
from resilience.db import settings
from resilience.db.records import hot_tier
from resilience.db.config import config
from resilience.db.setup import configure_django
configure_django()
from channels_redis.core import RedisChannelLayer
from resilience.monitoring import preflight

def consume():
    with celery_adapter.celery_app().connection_for_read() as connection:
        connection.ensure_connection(max_retries=0)
        assert connection.default_channel.client.ping()
        assert connection.default_channel.socket_timeout == 3

def live():
    layer = RedisChannelLayer(**settings._channel_layer()["CONFIG"])
    assert layer.create_pool(0).connection_kwargs["socket_timeout"] > layer.brpop_timeout
    asyncio.run(layer.group_add("group", "channel"))

clients = {
    "worker": consume,
    "publisher": lambda: celery_adapter._Publisher()({"flow"}),
    "cache": lambda: hot_tier.cache.__wrapped__().get(1),
    "live": live,
    "check": preflight._broker,
}
celery_adapter.celery_app = celery_adapter.celery_app.__wrapped__
found = []
for url in sys.argv[1:]:
    os.environ["RESILIENCE_REDIS_URL"] = url
    config.cache_clear()
    found.append({})
    for name, client in clients.items():
        try:
            client()
            found[-1][name] = "connected"
        except Exception as error:
            found[-1][name] = f"{error} {error.__context__}"
print(json.dumps(found))
"""


class TlsRedis(RedisServer):
    """Its certificate is its own authority, and names `localhost` alone."""

    def start(self):
        key, moment = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name.from_rfc4514_string("CN=test")
        times = (moment - timedelta(days=1), moment + timedelta(days=1))
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, *times)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
            .sign(key, hashes.SHA256())
        )
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        (self.folder / "cert").write_bytes(certificate.public_bytes(pem))
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        (self.folder / "key").write_bytes(private)
        self._serve(
            self._accepts,
            *(find_program("redis-server"), "--bind", "127.0.0.1", "--save", ""),
            *("--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"),
            *("--tls-cert-file", "cert", "--tls-key-file", "key", "--requirepass", "p@ss"),
        )


def test_each_client_refuses_an_unknown_authority_and_another_name(redis):
    with TlsRedis() as server:

        def at(host, options=""):
            return f"rediss://:p%40ss@{host}:{server.port}/1?socket_timeout=3{options}"

        trusted = f"&ssl_ca_certs={server.folder / 'cert'}"
        expected = {
            at("localhost", trusted): "connected",
            at("localhost"): "certificate verify failed",
            at("127.0.0.1", trusted): "mismatch",
            at("127.0.0.1", f"{trusted}&ssl_check_hostname=false"): "connected",
            at("127.0.0.1", "&ssl_cert_reqs=CERT_NONE"): "connected",
            f"{redis.url}?socket_timeout=3&db=2&health_check_interval=9": "connected",
        }
        found = json.loads(run(sys.executable, "-c", CLIENTS, *expected))
    for (url, outcome), clients in zip(expected.items(), found, strict=True):
        assert [name for name, said in clients.items() if outcome not in said] == [], (url, clients)


@pytest.mark.parametrize(
    ("ending", "problem"),
    [
        ("/0?sockt_timeout=5", "unknown option `sockt_timeout`"),
        ("/0?socket_timeout=soon", "`socket_timeout`"),
        ("/0?ssl_ca_certs=/ca", "must start with rediss://"),
        ("/first", "must be a number"),
        (":port", "not a valid URL"),
    ],
)
def test_a_wrong_address_is_explained_without_its_password(ending, problem):
    with pytest.raises(SetupError, match=problem) as refusal:
        parse_redis_url(f"redis://:hunter22@localhost{ending}")
    assert "hunter22" not in str(refusal.value)
