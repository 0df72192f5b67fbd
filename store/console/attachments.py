"""Sending a stored file to a browser. It is saved, and never shown under the console's origin."""

from starlette.responses import Response


def download(data: bytes, name: str, media_type: str = "application/octet-stream") -> Response:
    """`name` and `media_type` are the console's own choice, never the sender's."""
    headers = {
        "content-disposition": f'attachment; filename="{name}"',
        "content-security-policy": "default-src 'none'; sandbox; frame-ancestors 'none'",
    }
    return Response(data, headers=headers, media_type=media_type)
