"""A real broker's limit on the bytes that one client may write."""

import socket
import struct

_ALTER_CLIENT_QUOTAS = 49


def _text(value):
    return struct.pack(">h", len(value)) + value.encode()


def limit_writes(address, client_id, bytes_a_second):
    """Neither Python client has a call for this request."""
    request = struct.pack(">hhi", _ALTER_CLIENT_QUOTAS, 0, 1) + _text("tests")
    request += struct.pack(">ii", 1, 1) + _text("client-id") + _text(client_id)
    request += struct.pack(">i", 1) + _text("producer_byte_rate")
    request += struct.pack(">d??", bytes_a_second, False, False)
    host, port = address.split(",")[0].rsplit(":", 1)
    with socket.create_connection((host, int(port)), 60) as broker, broker.makefile("rb") as answer:
        broker.sendall(struct.pack(">i", len(request)) + request)
        *_, entries, error = struct.unpack(">iiiih", answer.read(18))
    assert (entries, error) == (1, 0), f"Kafka refused the quota, with error {error}"
