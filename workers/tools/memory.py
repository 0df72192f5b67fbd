"""The commands of Anthropic's memory tool, over a folder in the store.

A path is only ever a key: no file system is touched, and a directory exists while a file is in it.
A command checks everything before it writes, so one that is refused changes nothing.
"""

import re
from collections import Counter
from urllib.parse import unquote

import msgspec

from store.context import wire
from store.errors import InvalidInput
from store.memory.memory import File, Folder

ROOT = "/memories"
MAX_PATH = 255
MAX_FILES = 500
MAX_FILE_SIZE = 100_000  # Sizes are in characters.
MAX_FOLDER_SIZE = 2_000_000
MAX_PIECES = 1000  # Each version lists its file's pieces, and an edit adds up to two.
MAX_VIEW = 16_000

_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\]|/\.\.(/|$)")
_CONTEXT_LINES = 2


class Command(msgspec.Struct, tag_field="command"):
    pass


class ViewCommand(Command, tag="view"):
    path: str
    view_range: tuple[int, int] | None = None


class Create(Command, tag="create"):
    path: str
    file_text: str


class Replace(Command, tag="str_replace"):
    path: str
    old_str: str
    new_str: str = ""


class Insert(Command, tag="insert"):
    path: str
    insert_line: int
    insert_text: str


class Delete(Command, tag="delete"):
    path: str


class Rename(Command, tag="rename"):
    old_path: str
    new_path: str


class _ToolCall(msgspec.Struct):
    input: ViewCommand | Create | Replace | Insert | Delete | Rename


def answer(folder: Folder, given: object) -> str:
    """Carry out one command. InvalidInput says what the model has to do differently."""
    command = wire.decode(wire.encode({"input": given}), _ToolCall, "memory").input
    match command:
        case ViewCommand():
            return _view(folder, _checked_path(command.path), command.view_range)
        case Create():
            return _create(folder, _checked_path(command.path), command.file_text)
        case Replace():
            return _replace(folder, _file(folder, _checked_path(command.path)), command)
        case Insert():
            return _insert(folder, _file(folder, _checked_path(command.path)), command)
        case Delete():
            path = _checked_path(command.path)
            for each in _movable(folder, path):
                folder.remove("delete", each)
            return f"Successfully deleted {path}"
        case Rename():
            return _rename(folder, _checked_path(command.old_path), _checked_path(command.new_path))


def _view(folder: Folder, path: str, lines: tuple[int, int] | None) -> str:
    if path == ROOT or _inside(folder, path):
        return _listing(folder, path)
    text = _file(folder, path).text
    (first, last), count = lines or (1, -1), text.count("\n") + 1
    if first > count or (last != -1 and last < max(first, 1)):
        raise InvalidInput(f"`view_range` must be [first, last] within lines 1 to {count}.")
    numbered = _numbered(text, first, count if last == -1 else last)
    return f"Here's the content of {path} with line numbers:\n{numbered}"


def _listing(folder: Folder, path: str) -> str:
    sizes = Counter({path: 0})
    for each in _inside(folder, path):
        parts = each.removeprefix(f"{path}/").split("/")
        entries = ["/".join([path, *parts[:depth]]) for depth in range(1, len(parts) + 1)][:2]
        for entry in [path, *(entry if entry == each else f"{entry}/" for entry in entries)]:
            sizes[entry] += folder.files[each].size
    rows = "\n".join(f"{size}\t{entry}" for entry, size in sorted(sizes.items()))
    return f"Files and directories up to 2 levels deep in {path}, sized in characters:\n{rows}"


def _create(folder: Folder, path: str, text: str) -> str:
    # The file may be one that another conversation wrote after this one last looked.
    if path in folder.files:
        raise InvalidInput(f"File {path} already exists. Edit it, or delete it first.")
    _check_free(folder, path)
    if len(folder.files) >= MAX_FILES:
        raise InvalidInput(f"Memory holds at most {MAX_FILES} files. Merge or delete some.")
    _splice(folder, "create", path, 0, 0, text)
    return f"File created successfully at: {path}"


def _replace(folder: Folder, file: File, command: Replace) -> str:
    text, old = file.text, command.old_str
    start = text.find(old)
    if start < 0:
        raise InvalidInput(f"Nothing was replaced: `old_str` is not in {file.path} verbatim.")
    line = text.count("\n", 0, start) + 1
    if (again := text.find(old, start + 1)) >= 0:
        other = text.count("\n", 0, again) + 1
        where = f"`old_str` occurs more than once, first in lines {line} and {other}"
        raise InvalidInput(f"Nothing was replaced: {where}. Make it unique.")
    _splice(folder, "str_replace", file.path, start, start + len(old), command.new_str)
    last = line + command.new_str.count("\n") + _CONTEXT_LINES
    snippet = _numbered(folder.files[file.path].text, line - _CONTEXT_LINES, last)
    return f"The memory file has been edited. It now reads:\n{snippet}"


def _insert(folder: Folder, file: File, command: Insert) -> str:
    lines = re.findall(r"[^\n]*\n|[^\n]+", file.text)
    if not 0 <= command.insert_line <= len(lines):
        raise InvalidInput(f"`insert_line` must be from 0 to {len(lines)}.")
    before = "".join(lines[: command.insert_line])
    opening = "\n" if before and not before.endswith("\n") else ""
    text = opening + command.insert_text.removesuffix("\n") + "\n"
    _splice(folder, "insert", file.path, len(before), len(before), text)
    return f"The file {file.path} has been edited."


def _rename(folder: Folder, old: str, new: str) -> str:
    moves = {each: _checked_path(new + each.removeprefix(old)) for each in _movable(folder, old)}
    if new.startswith(f"{old}/"):
        raise InvalidInput(f"{old} cannot be moved into itself.")
    _check_free(folder, new)
    for path, new_path in moves.items():
        folder.move(path, new_path)
    return f"Successfully renamed {old} to {new}"


def _splice(folder: Folder, command: str, path: str, start: int, end: int, text: str) -> None:
    file, growth = folder.files.get(path), len(text) - (end - start)
    if growth > 0 and (file.size if file else 0) + growth > MAX_FILE_SIZE:
        raise InvalidInput(f"A file holds at most {MAX_FILE_SIZE:,} characters. Split it.")
    if growth > 0 and sum(each.size for each in folder.files.values()) + growth > MAX_FOLDER_SIZE:
        raise InvalidInput(f"Memory holds at most {MAX_FOLDER_SIZE:,} characters. Delete some.")
    if file and len(file.pieces) >= MAX_PIECES:
        raise InvalidInput(f"{path} has had too many edits. View it, delete it and create it anew.")
    folder.splice(command, path, start, end, text)


def _checked_path(given: str) -> str:
    if len(given) > MAX_PATH:
        raise InvalidInput(f"A path has at most {MAX_PATH} characters.")
    path = "/".join(["", *(part for part in given.split("/") if part not in ("", "."))])
    is_inside = given.startswith("/") and f"{path}/".startswith(f"{ROOT}/")
    # Encoded forms are refused too, for the sake of whoever copies these files to a disk.
    if not is_inside or _UNSAFE.search(unquote(path)):
        raise InvalidInput(f"A path must lie inside {ROOT}, without `..` or control characters.")
    return path


def _inside(folder: Folder, directory: str) -> list[str]:
    return [path for path in folder.files if path.startswith(f"{directory}/")]


def _file(folder: Folder, path: str) -> File:
    if path not in folder.files:
        raise InvalidInput(f"There is no file at {path}. View {ROOT} to see what there is.")
    return folder.files[path]


def _movable(folder: Folder, path: str) -> list[str]:
    """The file at `path`, or all those in the directory there."""
    if path == ROOT:
        raise InvalidInput(f"{ROOT} itself cannot be deleted or renamed.")
    return _inside(folder, path) or [_file(folder, path).path]


def _check_free(folder: Folder, path: str) -> None:
    if path == ROOT or path in folder.files or _inside(folder, path):
        raise InvalidInput(f"{path} already exists.")
    if parent := next((each for each in folder.files if path.startswith(f"{each}/")), None):
        raise InvalidInput(f"{parent} is a file, not a directory.")


def _numbered(text: str, first: int, last: int) -> str:
    """Lines `first` to `last`, or as many whole lines as MAX_VIEW allows and at least one."""
    rows: list[str] = []
    first, size = max(first, 1), 0
    for number, line in enumerate(text.split("\n")[first - 1 : last], first):
        row = f"{number:>6}\t{line}"
        if (size := size + len(row) + 1) > MAX_VIEW and rows:
            rows.append(f"[Cut here. Go on with `view_range` [{number}, -1].]")
            break
        rows.append(row)
    return "\n".join(rows)
