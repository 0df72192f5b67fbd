"""A verifier that follows docs/reference/bundle-format.md, and shares no code with the product."""

import hmac
import json
import zipfile
from base64 import b64decode
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

FILES = {"bundle.json", "checkpoint.txt", "records.jsonl", "proofs.jsonl", "report.html"}
MASK = "[OnRecord: credential removed]"


def verify(path, trusted):
    """Raises unless the bundle is sound. Gives each request's bytes, by its digest."""
    with zipfile.ZipFile(path) as archive:
        named = {each.get("name") for each in lines(archive.read("records.jsonl"))} - {None}
        assert sorted(archive.namelist()) == sorted({*FILES, "manifest.txt", *named})
        files = {name: archive.read(name) for name in archive.namelist()}
    about = json.loads(files["bundle.json"])
    for note in about["handovers"]:
        if note.split("\n")[1] == trusted:
            kind, _, trusted = opened(note, trusted)
            assert kind == "onrecord/handover/v1"
    assert trusted == about["key"]
    kind, *digests = opened(files["manifest.txt"].decode(), trusted)
    assert kind == about["format"] in ("onrecord/bundle/v1", "onrecord/bundle/v2")
    assert set(digests) == {f"{sha256(files[name]).hexdigest()}  {name}" for name in FILES}
    origin, size, root = opened(files["checkpoint.txt"].decode(), trusted)
    assert origin == f"{trusted.split('+')[0]}/{about['tenant']}"

    conversations, to_prove, requests, emptied = [], [], {}, set()
    stored = {}
    for line in lines(files["records.jsonl"]):
        if line["type"] == "conversation":
            conversations.append(line | {"bodies": {}, "events": []})
        elif line["type"] == "body":
            conversations[-1]["bodies"][line["number"]] = line["json"]
        elif line["type"] == "event":
            conversations[-1]["events"].append(line)
        elif line["type"] == "file":
            assert sha256(files[line["name"]]).hexdigest() == stored[line["seq"]]
        else:
            check_hash(line)
            (entry,) = line["entries"]
            record = record_of(entry, line["salt"])
            assert bool(record) == bool(line["salt"])
            if not record:
                emptied.add(line["seq"])
            elif entry["kind"] == "file_stored":
                stored[line["seq"]] = record["detail"]["sha256"]
            elif entry["kind"].endswith("_erased"):
                emptied -= set(record["detail"]["entries"])
            to_prove.append(line)
    for conversation in conversations:
        requests |= check_conversation(**conversation)
        to_prove.append(conversation["events"][-1])

    proofs = {(each["chain"], each["seq"]): each for each in lines(files["proofs.jsonl"])}
    for event in to_prove:
        proof = proofs.pop((event["chain"], event["seq"]))
        assert root_of(event["hash"], proof["leaf"], int(size), proof["path"]) == b64decode(root)
    assert not proofs
    assert not emptied
    return requests


def lines(data):
    return map(json.loads, data.split(b"\n")[:-1])


def opened(note, key):
    """The lines of a note's text, if the key signed it."""
    name, key_id, data = key.split("+", 2)
    assert key_id == sha256(f"{name}\n".encode() + b64decode(data)).hexdigest()[:8]
    text, signatures = note.rsplit("\n\n", 1)
    named = (line.split(" ") for line in signatures.splitlines())
    by_id = {b64decode(each)[:4].hex(): b64decode(each)[4:] for _, by, each in named if by == name}
    public = Ed25519PublicKey.from_public_bytes(b64decode(data)[1:])
    public.verify(by_id[key_id], f"{text}\n".encode())
    return text.split("\n")


def check_hash(event):
    text = ["onrecord/event/v1"]
    text += (
        f"{name} {event[name]}" for name in ("chain", "seq", "at", "actor", "head", "previous")
    )
    text += ("{kind} {subject} {commitment}".format(**entry) for entry in event["entries"])
    assert not any("\n" in line for line in text)
    assert sha256("\n".join([*text, ""]).encode()).hexdigest() == event["hash"]


def record_of(entry, salt):
    if entry["record"] is None:
        return None
    assert commitment(salt, entry["kind"], entry["subject"], entry["record"]) == entry["commitment"]
    return json.loads(entry["record"])


def commitment(salt, kind, subject, record):
    message = f"{kind} {subject}\n{record}".encode()
    return hmac.digest(bytes.fromhex(salt), message, "sha256").hex()


def check_conversation(chain, salt, bodies, events, **_):
    previous, is_erased, used, requests = "0" * 64, not salt, set(), {}
    joining, awaited = {}, set()
    for seq, event in enumerate(events, 1):
        assert (event["chain"], event["seq"], event["previous"]) == (chain, seq, previous)
        check_hash(event)
        previous = event["hash"]
        joined = {}
        for entry in event["entries"]:
            kind, subject, record = entry["kind"], entry["subject"], record_of(entry, salt)
            is_erased &= kind != "erasure"
            named = []
            if masked := entry.get("masked"):
                assert all([salt, record is None, kind in ("settings", "request")])
                assert MASK in masked
                replaced = f"{entry['commitment']}\n{masked}"
                awaited.add(commitment(salt, f"masked_{kind}", subject, replaced))
                record = json.loads(masked)
            if record is None and salt and kind == "input":
                joining[subject] = entry["commitment"]
            elif record is None and salt and kind in ("masked_settings", "masked_request"):
                awaited.remove(entry["commitment"])
            elif record is None:
                is_optional = kind in ("unknown", "memory_path", "masking")
                assert is_erased or is_optional or (kind == "user_memory" and not salt)
            elif kind == "messages":
                if record["origin"] == "caller":
                    joined.setdefault(record["run"], []).extend(record["bodies"])
                named = zip(record["bodies"], record["sha256"], strict=True)
            elif kind == "response" and record["sha256"]:
                named = [(record["outcome"]["body"], record["sha256"])]
            elif kind == "request":
                request = requests[record["sha256"]] = rebuilt(record["recipe"], bodies, used)
                assert sha256(request).hexdigest() == record["sha256"]
            for number, digest in named:
                assert sha256(bodies[number].encode()).hexdigest() == digest
                used.add(number)
        for run in joined.keys() & joining.keys():
            messages = ",".join(bodies[number] for number in joined[run])
            given = f'{{"run":{run},"messages":[{messages}]}}'
            assert commitment(salt, "input", run, given) == joining.pop(run)
    assert not any([is_erased, joining, awaited])
    assert used >= bodies.keys()
    return requests


def rebuilt(recipe, bodies, used):
    numbers = [number for first, last in recipe["bodies"] for number in range(first, last + 1)]
    used.update(numbers)
    messages = []
    for position, number in enumerate(numbers):
        message = bodies[number] if number else recipe["literals"][str(position)]
        cut = recipe.get("cuts", {}).get(str(position))
        messages.append(message if cut is None else cut_message(message, cut))
    messages = messages[recipe.get("held", 0) :]
    for place in range(len(messages) - 1):
        usual = recipe.get("separator", ",")
        messages[place] += recipe.get("separators", {}).get(str(place), usual)
    return "".join([recipe["before"], *messages, recipe["after"]]).encode()


def members(text):
    """The exact text of each name and value of an object, or of each item of a list."""
    found, at = [], text.index(text.strip()[0]) + 1
    while text[at := len(text) - len(text[at:].lstrip(" \t\r\n,:"))] not in "]}":
        end = json.JSONDecoder().raw_decode(text, at)[1]
        found.append(text[at:end])
        at = end
    return found


def fields_of(text):
    found = members(text)
    return dict(zip(map(json.loads, found[::2]), found[1::2], strict=True))


def written(fields):
    pairs = (f"{json.dumps(name, ensure_ascii=False)}:{value}" for name, value in fields.items())
    return "{" + ",".join(pairs) + "}"


def mark_end(message):
    fields = fields_of(message)
    content = fields["content"]
    is_text = content.startswith('"')
    *blocks, last = [written({"type": '"text"', "text": content})] if is_text else members(content)
    last = written(fields_of(last) | {"cache_control": '{"type":"ephemeral"}'})
    return written(fields | {"content": f"[{','.join([*blocks, last])}]"})


def cut_message(message, cut):
    if cut.get("marks_end"):
        rest = {name: value for name, value in cut.items() if name != "marks_end"}
        return mark_end(cut_message(message, rest) if rest else message)
    fields = fields_of(message)
    blocks = enumerate(members(fields["content"]))
    kept = (cut_block(block, cut) for index, block in blocks if index not in cut.get("blocks", []))
    return written(fields | {"content": f"[{','.join(kept)}]"})


def cut_block(block, cut):
    if not block.startswith("{"):
        return block
    fields = fields_of(block)
    unwanted = ["parsed", "parsed_output"] if cut.get("helper_fields") else []
    unwanted += ["cache_control"] if cut.get("cache_markers") else []
    kept = {name: value for name, value in fields.items() if name not in unwanted}
    if cut.get("cache_markers") and kept.get("content", "").startswith("["):
        inner = (cut_block(each, {"cache_markers": True}) for each in members(kept["content"]))
        kept["content"] = f"[{','.join(inner)}]"
    return block if kept == fields else written(kept)


def root_of(event_hash, index, size, path):
    """RFC 9162, section 2.1.3.2."""
    assert index < size
    node, last = sha256(b"\x00" + bytes.fromhex(event_hash)).digest(), size - 1
    for sibling in map(bytes.fromhex, path):
        assert last
        if index & 1 or index == last:
            node = sha256(b"\x01" + sibling + node).digest()
            while index and not index & 1:
                index, last = index >> 1, last >> 1
        else:
            node = sha256(b"\x01" + node + sibling).digest()
        index, last = index >> 1, last >> 1
    assert not last
    return node
