"""The clients and servers that busybox lacks. Each runs in a lab, and ends with its input."""

import http.client
import random
import socket
import ssl
import struct
import sys
import threading
import time
from collections.abc import Callable

CLUSTER_DNS = ("10.96.0.10", 53)
CALLS_PER_SECOND = 50
LONGEST_RUN_SECONDS = 300
PATIENCE_SECONDS = 20
PRINTING = threading.Lock()


def say(line: str) -> None:
    with PRINTING:
        print(line, flush=True)


def question(name: str) -> bytes:
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", random.getrandbits(16), 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"


def last_address(answer: bytes) -> str:
    if answer[3] & 0xF or answer[6:8] == b"\0\0":
        raise OSError(f"DNS answered with the code {answer[3] & 0xF} and no address")
    return socket.inet_ntoa(answer[-4:])


def resolve(name: str, patience: float) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(patience)
        udp.connect(CLUSTER_DNS)
        udp.send(question(name))
        return last_address(udp.recv(512))


def resolve_by_tcp(name: str) -> None:
    with socket.create_connection(CLUSTER_DNS, PATIENCE_SECONDS) as tcp:
        message, answers = question(name), tcp.makefile("rb")
        tcp.sendall(struct.pack(">H", len(message)) + message)
        say(last_address(answers.read(struct.unpack(">H", answers.read(2))[0])))


def call(began: float, target: str, host: str, patience: float) -> None:
    address = "DNS"
    try:
        address = resolve(target, patience) if target.endswith(".local") else target
        connection = http.client.HTTPConnection(address, timeout=patience)
        connection.request("GET", "/", headers={"Host": host})
        response = connection.getresponse()
        say(f"{began} {response.status} {response.read().decode().strip()}")
    except (OSError, http.client.HTTPException) as error:
        say(f"{began} failed at {address}: {error!r}")


def steady(target: str, host: str, patience: str, rate: str = str(CALLS_PER_SECOND)) -> None:
    """Calls on schedule, whatever became of the last call, and never retries."""
    input_open = threading.Thread(target=sys.stdin.read, daemon=True)
    input_open.start()
    start = time.monotonic()
    for count in range(LONGEST_RUN_SECONDS * CALLS_PER_SECOND):
        input_open.join(start + count / int(rate) - time.monotonic())
        if not input_open.is_alive():
            return
        threading.Thread(target=call, args=(time.time(), target, host, float(patience))).start()


def in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()
    say("ready")
    sys.stdin.read()


def udp_server(port: int, reply: Callable[[bytes], bytes]) -> None:
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind(("", port))

    def serve() -> None:
        while True:
            message, client = udp.recvfrom(512)
            udp.sendto(reply(message), client)

    in_background(serve)


def udp_greeter(greeting: str) -> None:
    udp_server(9000, lambda _: greeting.encode())


def resolver(address: str) -> None:
    """Says that every name has this address."""

    def reply(message: bytes) -> bytes:
        asked = message[12 : message.index(b"\0", 12) + 5]
        record = b"\xc0\x0c" + struct.pack(">HHIH", 1, 1, 5, 4) + socket.inet_aton(address)
        return message[:2] + struct.pack(">5H", 0x8180, 1, 1, 0, 0) + asked + record

    udp_server(53, reply)


def keep_asking(server: tuple[str, int], message: bytes, read: Callable[[bytes], str]) -> None:
    """Keeps to one socket, and so to one flow."""
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.settimeout(0.2)

    def ask() -> None:
        while True:
            try:
                udp.sendto(message, server)
                answer, sender = udp.recvfrom(512)
                say(read(answer) if sender == server else f"an answer from {sender}")
                time.sleep(0.1)
            except OSError as error:
                say(repr(error))

    in_background(ask)


def udp_client(address: str) -> None:
    keep_asking((address, 9000), b"?", bytes.decode)


def dns_client(name: str) -> None:
    keep_asking(CLUSTER_DNS, question(name), lambda answer: f"at {last_address(answer)}")


def websocket(address: str, port: str, host: str) -> None:
    """Opens a WebSocket, and prints the handshake's answer and the echo of one frame."""
    stream = socket.create_connection((address, int(port)), PATIENCE_SECONDS)
    if port == "443":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        stream = context.wrap_socket(stream, server_hostname=host)
    stream.sendall(
        f"GET /mirror HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        "Sec-WebSocket-Key: cXVvcnVtcGkgdGVzdGtleQ==\r\nSec-WebSocket-Version: 13\r\n\r\n".encode()
    )
    answers = stream.makefile("rb")
    while line := answers.readline().strip():
        say(line.decode())
    frame = b"\x81\x84\0\0\0\0ping"
    stream.sendall(frame)
    say(f"echoed: {answers.read(len(frame)) == frame}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
