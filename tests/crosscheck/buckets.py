"""S3 servers on loopback, behind a relay at which a test can step in."""

import contextlib
import http.client
import http.server
import shutil
import socket
import subprocess
import threading
import time
import urllib.request

import boto3
import botocore.config
import botocore.exceptions
import pytest
from moto.server import ThreadedMotoServer

KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}


def client_of(port):
    config = botocore.config.Config(retries={"max_attempts": 0})
    url = f"http://127.0.0.1:{port}"
    return boto3.client("s3", "us-east-1", endpoint_url=url, config=config, **KEYS)


@contextlib.contextmanager
def moto():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    yield port
    # All its servers share one state.
    urllib.request.urlopen(f"http://127.0.0.1:{port}/moto-api/reset", b"").close()
    server.stop()


@contextlib.contextmanager
def seaweedfs(folder):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS")
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = {name: sock.getsockname()[1] for name, sock in zip(names, sockets, strict=True)}
    flags = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": "127.0.0.1"}
    flags |= {"s3": "true", "s3.port.iceberg": 0, "master.telemetry": "false", **ports}
    flags |= {"master.volumeSizeLimitMB": 64, "volume.max": 16}
    flags |= {f"{part}.localSocket": folder / part for part in ("filer", "s3")}
    command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
    keys = {name.upper(): value for name, value in KEYS.items()}
    server = subprocess.Popen(
        command, executable=shutil.which("weed"), env=keys, cwd=folder, stderr=subprocess.DEVNULL
    )
    try:
        wait_for(client_of(ports["s3.port"]))
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()


def wait_for(client):
    for _ in range(600):
        with contextlib.suppress(botocore.exceptions.BotoCoreError):
            return client.list_buckets()
        time.sleep(0.2)
    pytest.fail("the server did not start")


class Relay(http.server.BaseHTTPRequestHandler):
    """`server.hook` sees each request first, and may answer with a status, headers and a body."""

    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = self.server.hook(self) or self.pass_on()
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.writelines([body] if isinstance(body, bytes) else body)

    def pass_on(self):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.port)) as link:
            link.request(self.command, self.path, self.body, dict(self.headers))
            reply = link.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Bucket(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Relay)
        self.port, self.client = port, client_of(port)
        self.hook = lambda request: None
        self.client.create_bucket(Bucket="box")

    def handle_error(self, *_):
        """A client that was killed reads no reply."""

    def put(self, folder, prefix=""):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            key = f"{prefix}{path.relative_to(folder)}"
            self.client.upload_file(str(path), "box", key, {"ACL": "public-read"})

    def keys(self):
        listing = self.client.list_objects_v2(Bucket="box")
        return sorted(entry["Key"] for entry in listing.get("Contents", []))


@contextlib.contextmanager
def serving(lql, port):
    """A fresh bucket of the server at this port, at which `lql` then points."""
    with Bucket(port) as bucket:
        threading.Thread(target=bucket.serve_forever, args=(0.01,), daemon=True).start()
        lql.env |= {name.upper(): value for name, value in KEYS.items()}
        lql.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{bucket.server_port}"
        yield bucket
        bucket.shutdown()
