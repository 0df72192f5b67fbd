"""A throwaway nginx that ends TLS in front of the service."""

import shutil
import signal
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.servers import Server


class Listener(Server):
    stop_signal = kill_signal = signal.SIGTERM

    def ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False


class Nginx(Listener):
    """Serves `backends` in turn, over TLS, under a prefix. Any other path is a 418."""

    prefix = "/tools/onrecord"

    def __init__(self):
        super().__init__()
        self.origin = f"https://127.0.0.1:{self.port}"
        self.url = self.origin + self.prefix
        self.backends, self.directives = [], "proxy_pass http://onrecord/;"

    @staticmethod
    def program():
        return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")

    def command(self):
        _write_certificate(self.folder / "tls.pem")
        servers = "".join(f"server {url.removeprefix('http://')};" for url in self.backends)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; error_log stderr; events {}"
            f"http {{ access_log off; {''.join(f'{kind}_temp_path {kind};' for kind in kinds)}"
            f" upstream onrecord {{ {servers} }}"
            f" server {{ listen 127.0.0.1:{self.port} ssl;"
            " ssl_certificate tls.pem; ssl_certificate_key tls.pem; location / { return 418; }"
            f" location {self.prefix}/ {{ proxy_redirect off; {self.directives} }} }} }}"
        )
        return [self.program(), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]


def _write_certificate(path: Path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)


@pytest.fixture
def nginx():
    """Not yet started, since the service has to know its address first."""
    if not Nginx.program():
        pytest.skip("nginx is not installed")
    server = Nginx()
    yield server
    server.close()
