"""PROXY protocol headers, as a load balancer sends them."""

import ipaddress
import struct

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
LOCAL = SIGNATURE + b"\x20\0\0\0"


def make_v1_header(client, server="192.0.2.1", ports=(40000, 443)):
    family = 6 if ":" in client else 4
    return f"PROXY TCP{family} {client} {server} {ports[0]} {ports[1]}\r\n".encode()


def make_v2_header(client, server="192.0.2.1", ports=(40000, 443), tlvs=b""):
    payload = b"".join(ipaddress.ip_address(each).packed for each in (client, server))
    payload += struct.pack("!HH", *ports) + tlvs
    return SIGNATURE + struct.pack("!BBH", 0x21, 0x21 if ":" in client else 0x11,
                                   len(payload)) + payload
