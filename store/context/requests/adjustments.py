"""Every way in which a request can differ from the transcript plus the settings."""

ADJUSTMENTS = {
    # Settings
    "betas_added": "Added the beta headers that the settings and the history need.",
    "binding_report_unavailable": (
        "The account refuses the thinking-binding header, so dropped thinking is not reported."
    ),
    "clear_thinking_first": "Moved the thinking edit to the front, as the API requires.",
    "clear_thinking_keep": "Gave the thinking edit an explicit `keep`: the model's own default.",
    "compaction_enabled": "Turned on threshold compaction, so the context limit is never reached.",
    "compaction_edit_kept": "Kept the compaction edit, which a request with a summary must have.",
    "compaction_edit_removed": (
        "Left out the threshold edit, which is forbidden beside a signed summary."
    ),
    "compaction_paused": "Asked for a pause after compaction, to keep turns or insert a note.",
    "compaction_unpaused": "Asked for no second pause in a row, so that a reply is sure to come.",
    "paused_for_pins": "Asked for a pause after compaction, so that pins can follow the summary.",
    "compaction_deferred": (
        "Raised the compaction trigger for this call, since a summary now would lose pins or only"
        " set off another."
    ),
    "pinned_tools_excluded": "Excluded pinned tools, and copies of pinned results, from clearing.",
    "preserve_instructions": "Composed the summarising prompt from `preserve`.",
    "on_demand_compaction": "Asked for a summary instead of a reply.",
    "forbidden_beside_compaction": "Left out the settings that on-demand compaction forbids.",
    "summary_max_tokens": "Raised `max_tokens`, so that the summary is not cut short.",
    "task_budget_remaining": "Left out `task_budget.remaining`, forbidden with a signed summary.",
    "container_carried": "Sent the container of an earlier reply, which has not expired.",
    "turn_resumed": "Sent the token of the paused reply, with the settings that it was begun with.",
    "cache_conversation": "Asked the API to cache the conversation.",
    "cache_last_message": "Marked the last message for the cache, as this model needs here.",
    "platform_form": "Moved the model, the version and any betas to where the platform reads them.",
    "model_mapped": "Sent the platform's own id for the model, from the operator's mapping.",
    "first_api_version": "Asked for the API's first version, as this model takes no other here.",
    "cache_system_prompt": "Marked the end of the system prompt, so compaction does not evict it.",
    "drop_unbound_thinking": "Asked the API to drop thinking that is bound to an earlier prompt.",
    "refuse_unbound_thinking": "Asked the API to refuse thinking bound to an earlier prompt.",
    "builtin_tools": "Added the tools that the worker runs itself, and their instructions.",
    "credentials_masked": (
        "MCP tokens were sent but are not on record. The request here, and its digest, have a mask"
        " in their place."
    ),
    # Messages
    "starts_at_summary": "Started the request at the last summary.",
    "turns_kept": "Placed the summary before the turns that were kept verbatim.",
    "system_message_carried": "Resent system messages from before the summary.",
    "system_message_moved": "Moved an unanswered system message behind the next user message.",
    "pin_copied": "Carried copies of pinned content, which OnRecord added to the transcript.",
    "filler_message": "Put a filler user message before a system message, as the API requires.",
    "tool_change_in_summary": "Left out tool changes that the signed summary carries.",
    "superseded_summary": "Left out a summary that a later one replaces.",
    "empty_reply": "Left out a reply without content.",
    "empty_block": "Left out blank text, or a compaction block without a summary.",
    "unfinished_block": "Left out a tool call or thinking that was cut short.",
    "void_reply": "Left out a reply that was refused or that missed its schema.",
    "declined_before_fallback": "Left out the declining model's thinking and unanswered calls.",
    "abandoned_server_call": "Left out a server tool call that never got its result.",
    "thinking_stripped": "Left out thinking that is bound to an earlier prompt.",
    "helper_fields": "Left out fields that SDK helpers add (`parsed`, `parsed_output`).",
    "surplus_cache_marker": "Left out the oldest cache markers, since the API takes four.",
    "clashing_cache_marker": "Left out cache markers whose lifetime conflicts with another's.",
    "earlier_cache_marker": "Left out the cache markers of earlier gateway or imported requests.",
    # Replays
    "replay": "Made for a replay, from the request of an earlier call.",
    "replay_restored": "Put back the chosen content, which was cleared or compacted.",
    "replay_edits": "Turned off the API's tool-result clearing, and any new compaction.",
    "replay_blanked": (
        "Blanked what stays cleared. The placeholder is OnRecord's, since the API's is not known."
    ),
    "replay_blanked_by_guess": (
        "Which results the API had cleared is partly inferred. Measure the original to be sure."
    ),
    "replay_server_results": "Cleared server-tool results came back too: they cannot be blanked.",
    "replay_thinking_kept": "Turned off thinking clearing, which cannot spare single blocks.",
    "replay_summary_kept": "Sent the summary that the original call wrote, so no other is written.",
    "replay_summary_removed": "Left out the API's summaries, and sent what they had replaced.",
    "replay_behind_summary": "Kept the summary. Restored content from before it follows it.",
    "replay_server_tools": (
        "Replaced server tools by plain ones without their descriptions, so that none can run."
    ),
    "replay_no_tool_use": "Forbade all tool use, since a server tool had to stay declared.",
    "replay_mcp": "Left out the MCP servers. Their tools are offered only if a reply listed them.",
    "replay_container": "Left out the container, with its skills and uploads.",
    "replay_fields": (
        "Left out `thread`, `resumption` and any other field not known to be safe to repeat."
    ),
    "replay_thinking_dropped": (
        "Asked the API to drop thinking that is bound to the unchanged request."
    ),
    "replay_thinking_stripped": "Left out thinking that is bound to the unchanged request.",
    "replay_platform": "Sent to the tenant's present platform or region, not the original's.",
    # The gateway and imports
    "binding_report_added": "Added the thinking-binding beta header, as the tenant's policy asks.",
    "side_request": (
        "The application asked this beside the conversation, say for a summary or a title. Neither"
        " the request nor its reply is in the transcript."
    ),
    "thread_history": "The API held these messages in a thread, so the request did not carry them.",
    "request_unrecorded": (
        "What was sent is not on record. The request here, and its digest, were put together from"
        " the messages of a log."
    ),
    "unreadable_messages": (
        "`messages` is not a list of messages. The request is recorded whole, but its messages are"
        " in neither the transcript nor the view."
    ),
}
