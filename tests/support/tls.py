"""https on loopback: a certificate, and Caddy as a reverse proxy. `scripts/install-caddy` installs that."""

import socket
import subprocess
from contextlib import contextmanager
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.agents import ROOT
from tests.support.server import until

CADDY = ROOT / ".tools/caddy/bin/caddy"
_CADDYFILE = """{{
    admin off
    auto_https off
    servers {{
        protocols h1 h2
    }}
}}
https://localhost:{port} {{
    bind 127.0.0.1
    tls "{certificate}" "{certificate}"
    encode gzip
    reverse_proxy 127.0.0.1:{upstream}
}}
"""


def self_signed(folder):
    """The path of a file with a key and its certificate for `localhost`."""
    path = folder / "localhost.pem"
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
    made = made.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(private + made.sign(key, SHA256()).public_bytes(Encoding.PEM))
    return path


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in listeners]
    for each in listeners:
        each.close()
    return ports


@contextmanager
def reverse_proxy(folder, port, upstream):
    """Serves https://localhost:`port` from the port `upstream`, and gives its certificate."""
    assert CADDY.exists(), "Caddy is missing. Run scripts/install-caddy."
    folder.mkdir()
    certificate, log = self_signed(folder), folder / "log"
    (folder / "Caddyfile").write_text(_CADDYFILE.format(port=port, certificate=certificate, upstream=upstream))
    with log.open("w") as output:
        process = subprocess.Popen([CADDY, "run"], cwd=folder, env={"HOME": str(folder)}, stdout=output, stderr=output)
    try:
        until(lambda: "serving initial configuration" in log.read_text() or process.poll() is not None, "Caddy")
        assert process.poll() is None, log.read_text()
        yield certificate
    finally:
        process.kill()
        process.wait()
