"""An HTTP server on raw loopback sockets, which answers as it is told and records what it saw."""

import json
import select
import socket
import socketserver
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.client import parse_headers
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes
    connection: socket.socket

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)

    def await_hang_up(self):
        with suppress(OSError):
            self.connection.recv(1)


def reply(body=b"", status=200, **headers):
    """The bytes of a response. A body that is not bytes is sent as JSON."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Content_Length": len(body), **headers}
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    return f"HTTP/1.1 {status} X\r\n{''.join(lines)}\r\n".encode() + body


def drop(seen):
    """Hangs up without a word."""


def cut(data):
    """Sends these bytes, and hangs up."""
    return lambda seen: seen.connection.sendall(data)


def stall(data=b""):
    """Sends these bytes, and then nothing until the client gives up."""

    def answer(seen):
        seen.connection.sendall(data)
        seen.await_hang_up()

    return answer


def tunnel(seen):
    """Answers CONNECT as a proxy does, for loopback only."""
    host, port = seen.target.rsplit(":", 1)
    assert host == "127.0.0.1"
    with socket.create_connection((host, int(port))) as upstream:
        seen.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        peers = {seen.connection: upstream, upstream: seen.connection}
        while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
            peers[source].sendall(data)


class Wire(socketserver.ThreadingTCPServer):
    """Gives its answers in turn, and repeats the last.

    An answer is bytes, or a function of the request that returns them, or `None` to hang up.
    """

    request_queue_size = 256

    def __init__(self, *answers, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.answers = answers
        self.seen = []
        self.connections = []
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}"
        self._tls = tls
        self._changed = threading.Condition()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    @property
    def targets(self):
        return [seen.target for seen in self.seen]

    def await_requests(self, count):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.seen) >= count, 60)

    def get_request(self):
        connection, address = super().get_request()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        self.connections.append(connection)
        return connection, address

    def finish_request(self, connection, address):
        with suppress(OSError), connection.makefile("rb") as stream:
            while line := stream.readline():
                method, target, _ = line.decode().split(" ")
                headers = parse_headers(stream)
                body = stream.read(int(headers.get("Content-Length", 0)))
                with self._changed:
                    answer = self.answers[min(len(self.seen), len(self.answers) - 1)]
                    self.seen.append(seen := Seen(method, target, headers, body, connection))
                    self._changed.notify_all()
                if (data := answer(seen) if callable(answer) else answer) is None:
                    return
                connection.sendall(data)

    def __exit__(self, *error):
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # On Linux, this cuts the loop's wait short.
        self.shutdown()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
