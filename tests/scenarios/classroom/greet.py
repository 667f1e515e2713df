"""Greets cp1's store as a blank cp2, and prints whether it answers.

The one argument, if there is one, is the path of a certificate and its key, without their endings.
"""

import socket
import ssl
import sys

# In postcard: the name, the IPv4 address 10.76.0.12:2380, and no seat in any cluster.
HELLO = b"\x03cp2" + bytes([0, 10, 76, 0, 12, 0xCC, 0x12, 0])

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
tls.set_alpn_protocols(["quorumpi-store/3"])
for keys in sys.argv[1:]:
    tls.load_cert_chain(f"{keys}.crt", f"{keys}.key")
with socket.create_connection(("10.76.0.11", 2380), timeout=30) as plain:
    try:
        with tls.wrap_socket(plain) as stream:
            stream.sendall(len(HELLO).to_bytes(4, "big") + HELLO)
            print("answered" if stream.recv(1) else "refused")
    except (ssl.SSLError, ConnectionError):
        print("refused")
