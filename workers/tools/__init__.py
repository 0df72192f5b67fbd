"""The tools that the worker runs itself.

Their results and their writes commit in one change, so each call takes effect exactly once.
Whatever the model got wrong comes back to it as an error result.
"""

from store.context.requests import builtin_tools
from store.context.wire import Json
from store.conversations import appending
from store.errors import InvalidInput
from store.memory.memory import Folder
from store.records.change import Change
from store.runs import resume
from workers.tools import memory
from workers.tools.recall import Recall

MAX_CALLS = 64  # In one reply.


async def use(change: Change, lease: int, run_number: int) -> None:
    """Answer the pending calls to built-in tools, if this worker still holds the lease."""
    run = change.runs.get(run_number)
    if change.row.lease != lease or change.row.erased_at or run is None or not run.is_open:
        return
    window = await change.window()
    names = builtin_tools.names((await change.settings()).options)
    calls = [call for call in resume.pending_tool_uses(window) if call.get("name") in names]
    if not calls:
        return
    uses_memory = any(call["name"] == builtin_tools.MEMORY for call in calls)
    folder = await Folder.open(change) if uses_memory else None
    recall = Recall(change, window)
    results: list[Json] = []
    for call in calls:
        result = {"type": "tool_result", "tool_use_id": call["id"]}
        try:
            if len(results) >= MAX_CALLS:
                raise InvalidInput(f"At most {MAX_CALLS} calls are run at once. Call it again.")
            if folder and call["name"] == builtin_tools.MEMORY:
                result["content"] = memory.answer(folder, call.get("input"))
            else:
                result["content"] = await recall.answer(call.get("input"))
        except InvalidInput as error:
            result |= {"content": f"Error: {error}", "is_error": True}
        results.append(result)
    if folder:
        folder.save()
    bodies = [appending.user_message(results)]
    window = await appending.append(change, window, bodies, "tool", run=run.number)
    change.move_head(window)
    run.produced.append(window.head)
