"""An event as a frame of Bedrock's binary stream."""

import struct
from binascii import crc32

import msgspec

from store.simulator.blocks import Json

MEDIA_TYPE = "application/vnd.amazon.eventstream"


def binary_frame(event: Json) -> bytes:
    if event["type"] == "error":
        kind = {":message-type": "exception", ":exception-type": "serviceUnavailableException"}
        payload = {"message": event["error"]["message"]}
    else:
        kind = {":message-type": "event", ":event-type": "chunk"}
        payload = {"bytes": msgspec.json.encode(event), "p": "abcdefgh"}  # `p` is padding.
    return pack(kind | {":content-type": "application/json"}, msgspec.json.encode(payload))


def pack(headers: dict[str, str], payload: bytes) -> bytes:
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    most = lengths + struct.pack(">I", crc32(lengths)) + head + payload
    return most + struct.pack(">I", crc32(most))
