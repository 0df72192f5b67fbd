"""Sending a file to a browser. It is saved, and never shown under the console's origin."""

from collections.abc import AsyncIterator

from starlette.responses import Response, StreamingResponse


def download(
    data: bytes | AsyncIterator[bytes], name: str, media_type: str = "application/octet-stream"
) -> Response:
    """`name` and `media_type` are the console's own choice, never the sender's."""
    headers = {
        "content-disposition": f'attachment; filename="{name}"',
        "content-security-policy": "default-src 'none'; sandbox; frame-ancestors 'none'",
    }
    if isinstance(data, bytes):
        return Response(data, headers=headers, media_type=media_type)
    return StreamingResponse(data, headers=headers, media_type=media_type)
