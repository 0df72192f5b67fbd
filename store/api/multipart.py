"""Reading an upload's form as it arrives, with the file's bytes going straight to the store."""

from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from store.errors import InvalidInput, TooLarge
from store.files.content import FileWriter
from store.upstream.files import UploadForm

MAX_FILE_BYTES = 500 << 20
_MAX_OTHER_BYTES = 1 << 16
_EXPECTED = "body: send multipart/form-data with one part named `file`."


@dataclass
class _FormPart:
    head: bytearray = field(default_factory=bytearray)
    data: bytearray = field(default_factory=bytearray)

    def header(self, name: bytes) -> bytes:
        lines = (line.partition(b":") for line in bytes(self.head).split(b"\r\n"))
        return next((value.strip() for key, _, value in lines if key.lower() == name), b"")

    def option(self, name: bytes) -> bytes:
        return parse_options_header(self.header(b"content-disposition"))[1].get(name, b"")


class FormReader:
    def __init__(self, request: Request) -> None:
        kind, options = parse_options_header(request.headers.get("content-type"))
        if kind != b"multipart/form-data" or not 0 < len(options.get(b"boundary", b"")) <= 70:
            raise InvalidInput(_EXPECTED)
        _check_size(int(request.headers.get("content-length", 0)) - _MAX_OTHER_BYTES)
        self._request = request
        self._boundary = options[b"boundary"]
        self._parts: list[_FormPart] = []
        self._file: _FormPart | None = None
        self._name = bytearray()  # Of the header that is being read.
        self._value = bytearray()
        self._has_ended = False

    async def read(self, writer: FileWriter) -> UploadForm:
        parser = MultipartParser(
            self._boundary,
            {
                "on_part_begin": lambda: self._parts.append(_FormPart()),
                "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._end_head,
                "on_part_data": lambda data, a, b: self._parts[-1].data.extend(data[a:b]),
                "on_end": self._end,
            },
        )
        received = 0
        async for chunk in self._request.stream():
            try:
                parser.write(chunk)
            except FormParserError:
                raise InvalidInput(_EXPECTED) from None
            if self._file:
                await writer.write(bytes(self._file.data))
                self._file.data.clear()
            _check_size(writer.size)
            if (received := received + len(chunk)) - writer.size > _MAX_OTHER_BYTES:
                raise TooLarge(f"body: all but the file has to fit in {_MAX_OTHER_BYTES:,} bytes.")
        if not (self._file and self._has_ended):
            raise InvalidInput(_EXPECTED)
        file = self._file
        return UploadForm(
            [(bytes(each.head), bytes(each.data)) for each in self._parts if each is not file],
            bytes(file.head),
            file.option(b"filename").decode(errors="replace"),
            file.header(b"content-type").decode(errors="replace"),
        )

    def _end_header(self) -> None:
        self._parts[-1].head += b"%b: %b\r\n" % (bytes(self._name), bytes(self._value))
        self._name, self._value = bytearray(), bytearray()

    def _end_head(self) -> None:
        if self._parts[-1].option(b"name") == b"file":
            if self._file:
                raise InvalidInput(_EXPECTED)
            self._file = self._parts[-1]

    def _end(self) -> None:
        self._has_ended = True


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLarge(f"file: the Files API takes at most {MAX_FILE_BYTES:,} bytes.")
