"""The Files API. Every key reaches the same files, as the keys of one workspace do."""

import mimetypes
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.parser import BytesHeaderParser
from email.policy import HTTP
from urllib.parse import parse_qs

from store.simulator.blocks import Block, Json, nested
from store.simulator.delivery import ReadyResponse
from store.simulator.errors import ApiError
from store.simulator.log import Received

FILES_PATH = "/v1/files"
MAX_FILE_BYTES = 500 * 1024 * 1024
_READABLE = {
    "document": ("application/pdf", "text/plain"),
    "image": ("image/jpeg", "image/png", "image/gif", "image/webp"),
}


@dataclass
class SimulatedFile:
    metadata: Json
    data: bytes


class SimulatedFiles:
    def __init__(self, new_id: Callable[[str, str], str]) -> None:
        self.stored: dict[str, SimulatedFile] = {}
        self.failing: int | None = None  # The status with which to answer every request.
        self._new_id = new_id

    def add(
        self, data: bytes, filename: str, mime_type: str = "", *, downloadable: bool = True
    ) -> str:
        """Store a file, by default as if a tool had created it. Gives its id."""
        now = datetime.now(UTC).isoformat()
        file_id = self._new_id("file", now)
        guessed = mimetypes.guess_type(filename)[0] or "application/octet-stream"
        metadata = {
            "type": "file",
            "id": file_id,
            "filename": filename.rpartition("/")[2] or "unnamed",
            "mime_type": mime_type or guessed,
            "size_bytes": len(data),
            "created_at": now,
            "expires_at": None,
            "downloadable": downloadable,
        }
        self.stored[file_id] = SimulatedFile(metadata, data)
        return file_id

    def respond(self, method: str, received: Received, query: str) -> ReadyResponse:
        if self.failing:
            raise ApiError("Simulated failure of the Files API", self.failing)
        match method, received.path.split("/")[3:]:
            case "POST", []:
                return ReadyResponse.of(self._upload(received))
            case "GET", []:
                return ReadyResponse.of(self._list(parse_qs(query)))
            case "GET", [file_id]:
                return ReadyResponse.of(self._find(file_id).metadata)
            case "GET", [file_id, "content"]:
                file = self._find(file_id)
                if not file.metadata["downloadable"]:
                    raise ApiError(f"File {file_id} is not downloadable")
                return ReadyResponse(200, file.data, {"content-type": file.metadata["mime_type"]})
            case "DELETE", [file_id]:
                self._find(file_id)
                del self.stored[file_id]
                return ReadyResponse.of({"id": file_id, "type": "file_deleted"})
        raise ApiError("Not found", 404)

    def check_references(self, blocks: Iterable[Block]) -> None:
        """Refuse a file that is gone or of the wrong type. An id from elsewhere is let through."""
        for part in (part for block in blocks for part in nested(block.data)):
            source = part if part.get("type") == "container_upload" else part.get("source")
            file_id = str(source.get("file_id")) if isinstance(source, dict) else ""
            if file_id.startswith("file_sim"):
                kind, mime_type = str(part.get("type")), self._find(file_id).metadata["mime_type"]
                if mime_type not in _READABLE.get(kind, [mime_type]):
                    raise ApiError(f"Unsupported {kind} file format: {mime_type}")

    def _find(self, file_id: str) -> SimulatedFile:
        if file_id not in self.stored:
            raise ApiError(f"File not found: {file_id}", 404)
        return self.stored[file_id]

    def _upload(self, received: Received) -> Json:
        form = _read_form(received)
        if "file" not in form:
            raise ApiError("file: Field required")
        data, filename, mime_type = form["file"]
        if len(data) > MAX_FILE_BYTES:
            raise ApiError("The file exceeds the maximum size of 500 MB.", 413)
        expires_at = None
        if "expires_in_seconds" in form:
            seconds = form["expires_in_seconds"][0]
            if not (seconds.isdigit() and 3600 <= int(seconds) <= 7_776_000):
                raise ApiError("expires_in_seconds: must be between 3600 and 7776000")
            expires_at = (datetime.now(UTC) + timedelta(seconds=int(seconds))).isoformat()
        metadata = self.stored[self.add(data, filename, mime_type, downloadable=False)].metadata
        metadata["expires_at"] = expires_at
        return metadata

    def _list(self, query: dict[str, list[str]]) -> Json:
        found = [file.metadata for file in reversed(self.stored.values())]
        if ids := set(query.get("ids[]", ())):
            if len(ids) > 100 or query.keys() & {"page", "limit"}:
                raise ApiError("ids: at most 100, and not together with page or limit")
            return {"data": [each for each in found if each["id"] in ids], "next_page": None}
        limit, page = query.get("limit", ["20"])[0], query.get("page", ["page_0"])[0][5:]
        if not (limit.isdigit() and 1 <= int(limit) <= 1000 and page.isdigit()):
            raise ApiError("limit must be from 1 to 1000, and page a cursor")
        end = int(page) + int(limit)
        next_page = f"page_{end}" if end < len(found) else None
        return {"data": found[int(page) : end], "next_page": next_page}


def _read_form(received: Received) -> dict[str, tuple[bytes, str, str]]:
    """Each field's bytes, file name and media type."""
    parse = BytesHeaderParser(policy=HTTP).parsebytes
    boundary = parse(
        f"content-type: {received.headers.get('content-type')}".encode()
    ).get_boundary()
    *parts, end = (b"\r\n" + received.body).split(f"\r\n--{boundary}".encode())
    if not (boundary and parts and end.startswith(b"--")):
        raise ApiError("The request body is not valid multipart/form-data.")
    form = {}
    for part in parts[1:]:
        head, _, data = part.partition(b"\r\n\r\n")
        headers = parse(head.lstrip())
        name = str(headers.get_param("name", header="content-disposition"))
        mime_type = headers.get_content_type() if "content-type" in headers else ""
        form[name] = (data, headers.get_filename(""), mime_type)
    return form
