// Written by `python -m scripts.generate_client`. Do not edit.

export interface Routes {
  /** Have Bedrock count a request's tokens. No model reads it, so it is not recorded. */
  "POST /bedrock/model/{model_or_arn}/count-tokens": { takes: { model_or_arn: string; body: Record<string, unknown> }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Send a request to Bedrock's InvokeModel unchanged, and record the call. */
  "POST /bedrock/model/{model_or_arn}/invoke": { takes: { model_or_arn: string; body: Record<string, unknown> }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Send a request to Foundry unchanged, and record the call. */
  "POST /foundry/v1/messages": { takes: { body: { model: string; messages: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }>; [name: string]: unknown } }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Have Foundry count a request's tokens. No model reads it, so it is not recorded. */
  "POST /foundry/v1/messages/count_tokens": { takes: { body: { model: string; messages: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }>; [name: string]: unknown } }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Answers as long as the process does. */
  "GET /healthz": { takes: {}; full: Record<string, string>; display: Record<string, string> };
  /** A 503 while nothing can be stored or the process is stopping. Without Redis, degraded. */
  "GET /readyz": { takes: {}; full: Readiness; display: Readiness };
  /** List reads, searches, exports, refusals, holds, erasures and key changes, newest first. */
  "GET /v1/access-log": { takes: { limit?: number; page?: string; kind?: string; actor?: string; conversation_id?: string; user?: string; since?: string; until?: string }; full: PageLogEntry; display: PageLogEntry };
  /** List a project's sessions, or with `session_id` that session and its sub-agents. */
  "GET /v1/agent-sessions": { takes: { limit?: number; page?: string; project_key: string; session_id?: string; user?: string }; full: PageSessionReport; display: PageSessionReport };
  /** Add entries to a session, or with `subpath` to a sub-agent. A repeated `uuid` is ignored. */
  "POST /v1/agent-sessions/entries": { takes: { body: NewEntries }; full: SessionReport; display: SessionReport };
  /** Read a call's reports, usage, cost and adjustments. */
  "GET /v1/calls/{call_id}": { takes: { call_id: string }; full: CallReport; display: CallReport };
  /** Ask whether the model had a phrase in front of it during a call. */
  "GET /v1/calls/{call_id}/ask": { takes: { call_id: string; phrase: string; pass?: number }; full: CallAnswer; display: CallAnswer };
  /** Read what came into view, and what left it, since another call of the conversation. */
  "GET /v1/calls/{call_id}/changes": { takes: { call_id: string; limit?: number; page?: string; since: string }; full: Changes; display: Changes };
  /** Read each block that was sent and removed, with what removed it. */
  "GET /v1/calls/{call_id}/cleared": { takes: { call_id: string; pass?: number; version?: number }; full: ClearedReport; display: ClearedReport };
  /** Find out by token counts which tool results were cleared, then give the view. */
  "POST /v1/calls/{call_id}/measure": { takes: { call_id: string }; full: ViewReport; display: ViewReport };
  /** Ask the model again, as it was and with cleared or compacted content restored. */
  "POST /v1/calls/{call_id}/replay": { takes: { call_id: string; body: ReplayOrder }; full: ReplayReport; display: ReplayReport };
  /** Read the exact bytes that were sent. */
  "GET /v1/calls/{call_id}/request": { takes: { call_id: string }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Read the response as one JSON message, or the error. */
  "GET /v1/calls/{call_id}/response": { takes: { call_id: string }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Read what the model saw in one pass, by default the last. */
  "GET /v1/calls/{call_id}/view": { takes: { call_id: string; pass?: number; version?: number }; full: ViewReport; display: ViewReport };
  /** Read a signed checkpoint of everything up to now, to keep elsewhere. */
  "GET /v1/checkpoint": { takes: {}; full: CheckpointReport; display: CheckpointReport };
  /** List conversations, most recently changed first. */
  "GET /v1/conversations": { takes: { limit?: number; page?: string; user?: string; metadata?: string; model?: string; parent_conversation_id?: string; hidden?: boolean; since?: string; until?: string; ownerless?: boolean; was_cleared?: boolean; was_compacted?: boolean; has_uncertain_blocks?: boolean; has_lost_pins?: boolean; feedback?: "down" | "up" | "any" | null }; full: PageConversationSummary; display: PageDisplayConversation };
  /** Create a conversation, with any history that it starts from. */
  "POST /v1/conversations": { takes: { body?: NewConversation }; full: ConversationReport; display: DisplayConversation };
  /** Hide a conversation from lists. Nothing is erased. */
  "DELETE /v1/conversations/{conversation_id}": { takes: { conversation_id: string }; full: ConversationReport; display: DisplayConversation };
  /** Read a conversation's settings and details. */
  "GET /v1/conversations/{conversation_id}": { takes: { conversation_id: string }; full: ConversationReport; display: DisplayConversation };
  /** Change the settings (as a new version), the details or the branch, or hide or restore. */
  "PATCH /v1/conversations/{conversation_id}": { takes: { conversation_id: string; body?: ConversationUpdate }; full: ConversationReport; display: DisplayConversation };
  /** List the decisions on tool calls, with who made each and when. */
  "GET /v1/conversations/{conversation_id}/approvals": { takes: { conversation_id: string }; full: PageApproval; display: PageApproval };
  /** Approve or deny a call of one of `options.approve_tools`. The decision is final. */
  "POST /v1/conversations/{conversation_id}/approvals": { takes: { conversation_id: string; body: NewApproval }; full: Answered; display: Answered };
  /** Ask which calls had a phrase in view, and where it left. */
  "GET /v1/conversations/{conversation_id}/ask": { takes: { conversation_id: string; limit?: number; page?: string; phrase: string }; full: PhraseHistory; display: PhraseHistory };
  /** List each message that has several children, with the newest leaf under each child. */
  "GET /v1/conversations/{conversation_id}/branches": { takes: { conversation_id: string; limit?: number; page?: string; head?: string }; full: PageBranching; display: PageBranching };
  /** List every attempt, failed ones too, oldest first. */
  "GET /v1/conversations/{conversation_id}/calls": { takes: { conversation_id: string; limit?: number; page?: string }; full: PageCallReport; display: PageCallReport };
  /** Read whether the tool calls that lack a result are claimed, and until when. */
  "GET /v1/conversations/{conversation_id}/claim": { takes: { conversation_id: string }; full: ClaimState; display: ClaimState };
  /** Claim the tool calls that lack a result, whether or not a run made them. */
  "POST /v1/conversations/{conversation_id}/claim": { takes: { conversation_id: string; body?: NewClaim }; full: Claim; display: Claim };
  /** Summarise the conversation now. Messages that arrive meanwhile are kept. */
  "POST /v1/conversations/{conversation_id}/compact": { takes: { conversation_id: string; body?: NewCompaction }; full: RunReport; display: RunReport };
  /** Read all that resuming needs: the next request, pending tool calls and the active run. */
  "GET /v1/conversations/{conversation_id}/context": { takes: { conversation_id: string }; full: Context; display: Context };
  /** Read the entries of an agent's session, oldest first, each as the line that it came in. */
  "GET /v1/conversations/{conversation_id}/entries": { takes: { conversation_id: string; limit?: number; page?: string; skip?: number }; full: PageStr; display: PageStr };
  /** Keep the SDK's summary of a session's first entries, so that a list need not read them. */
  "POST /v1/conversations/{conversation_id}/entries/summary": { takes: { conversation_id: string; body: NewSummary }; full: SessionReport; display: SessionReport };
  /** Erase a conversation's content for good. A 409 if it is held or must be retained. */
  "POST /v1/conversations/{conversation_id}/erase": { takes: { conversation_id: string; body: Erasure }; full: Receipt; display: Receipt };
  /** Rate a reply. */
  "POST /v1/conversations/{conversation_id}/feedback": { takes: { conversation_id: string; body: NewFeedback }; full: DisplayFeedback; display: DisplayFeedback };
  /** Copy the transcript up to a message into a new conversation. */
  "POST /v1/conversations/{conversation_id}/fork": { takes: { conversation_id: string; body?: NewFork }; full: ConversationReport; display: DisplayConversation };
  /** Read the transcript, oldest first. `head` chooses another branch. */
  "GET /v1/conversations/{conversation_id}/messages": { takes: { conversation_id: string; limit?: number; page?: string; head?: string; order?: "asc" | "desc"; form?: "display" | "full" }; full: PageMessageReport; display: PageDisplayMessage };
  /** Add messages without calling the model. */
  "POST /v1/conversations/{conversation_id}/messages": { takes: { conversation_id: string; body?: NewMessages }; full: Appended; display: Appended };
  /** Read which calls saw a block, when it left, why, and which summary replaced it. */
  "GET /v1/conversations/{conversation_id}/messages/{message_id}/history": { takes: { conversation_id: string; message_id: string; limit?: number; page?: string; index?: number }; full: BlockHistory; display: BlockHistory };
  /** List a conversation's pins, oldest first, with those that have ended or were lost. */
  "GET /v1/conversations/{conversation_id}/pins": { takes: { conversation_id: string; limit?: number; page?: string }; full: PagePinReport; display: PagePinReport };
  /** Pin a text, or a block of the transcript. What is pinned already keeps its pin. */
  "POST /v1/conversations/{conversation_id}/pins": { takes: { conversation_id: string; body?: NewPin }; full: PinReport; display: PinReport };
  /** Read the next request, and its tokens before and after clearing. Nothing is stored. */
  "POST /v1/conversations/{conversation_id}/preview": { takes: { conversation_id: string; body?: PreviewInput }; full: Preview; display: Preview };
  /** Read the receipt of a conversation that was erased or has expired. */
  "GET /v1/conversations/{conversation_id}/receipt": { takes: { conversation_id: string }; full: Receipt; display: Receipt };
  /** Read why the API would refuse this conversation, and the repair on offer. */
  "GET /v1/conversations/{conversation_id}/repair": { takes: { conversation_id: string }; full: Health; display: Health };
  /** Apply the repair on offer: an appended message, a branch or a summary. */
  "POST /v1/conversations/{conversation_id}/repair": { takes: { conversation_id: string; body?: RepairInput }; full: Repaired; display: Repaired };
  /** List a conversation's runs, oldest first. */
  "GET /v1/conversations/{conversation_id}/runs": { takes: { conversation_id: string; limit?: number; page?: string; form?: "display" | "full" }; full: PageRunReport; display: PageDisplayRun };
  /** Have a worker answer. A run that fails is still a 200. */
  "POST /v1/conversations/{conversation_id}/runs": { takes: { conversation_id: string; form?: "display" | "full"; body?: NewRun }; full: RunReport; display: DisplayRun };
  /** List each version of the settings, with who made it, when, and what it changed. */
  "GET /v1/conversations/{conversation_id}/settings": { takes: { conversation_id: string; limit?: number; page?: string; order?: "asc" | "desc" }; full: PageSettingsReport; display: PageSettingsReport };
  /** Have a small model write the title. The call is recorded and billed like any other. */
  "POST /v1/conversations/{conversation_id}/title": { takes: { conversation_id: string; body?: Input }; full: ConversationReport; display: DisplayConversation };
  /** Store results of claimed calls. The last one ends the claim, and starts a run. */
  "POST /v1/conversations/{conversation_id}/tool_results": { takes: { conversation_id: string; body: NewResults }; full: Answered; display: Answered };
  /** Give a conversation that has no user, and its children, their user. It cannot be undone. */
  "POST /v1/conversations/{conversation_id}/user": { takes: { conversation_id: string; body: UserAssignment }; full: ConversationReport; display: ConversationReport };
  /** Check one conversation against the ledger. Findings are still a 200. */
  "POST /v1/conversations/{conversation_id}/verify": { takes: { conversation_id: string }; full: Verification; display: Verification };
  /** Read the tenant's events, oldest first. Give `next_after` as `after` to go on. */
  "GET /v1/events": { takes: { after?: string; types?: string; limit?: number }; full: FeedPage; display: FeedPage };
  /** List the feedback on replies, newest first, each with the call that wrote the reply. */
  "GET /v1/feedback": { takes: { limit?: number; page?: string; rating?: "down" | "up"; user?: string; conversation_id?: string; since?: string; until?: string }; full: PageFeedback; display: PageFeedback };
  /** List the tenant's own files, newest first. It takes the Files API's parameters. */
  "GET /v1/files": { takes: {}; full: FileList; display: FileList };
  /** Delete a file from the model API. It stays on record until it is erased. */
  "DELETE /v1/files/{file_id}": { takes: { file_id: string }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Read what the model API says of a file. */
  "GET /v1/files/{file_id}": { takes: { file_id: string }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Erase a file, here and at the model API. A 409 if it is held or must be retained. */
  "POST /v1/files/{file_id}/erase": { takes: { file_id: string; body: Erasure }; full: Receipt; display: Receipt };
  /** Read what is on record of a file, even one that has been deleted or erased. */
  "GET /v1/files/{file_id}/record": { takes: { file_id: string }; full: FileReport; display: FileReport };
  /** List the holds in force, or those released, newest first. */
  "GET /v1/holds": { takes: { limit?: number; page?: string; released?: boolean; conversation_id?: string; user?: string }; full: PageHoldReport; display: PageHoldReport };
  /** Place a legal hold on a conversation, a user or the tenant, future data included. */
  "POST /v1/holds": { takes: { body: NewHold }; full: HoldReport; display: HoldReport };
  /** Read a hold. */
  "GET /v1/holds/{hold_id}": { takes: { hold_id: string }; full: HoldReport; display: HoldReport };
  /** Release one hold. Any other on the same data stays in force. */
  "POST /v1/holds/{hold_id}/release": { takes: { hold_id: string; body?: Release }; full: HoldReport; display: HoldReport };
  /** Import the body: a file of histories or logged calls, which may be compressed or an archive. */
  "POST /v1/imports": { takes: { user?: string; conversation?: string; dry_run?: boolean; stream?: boolean; body: unknown }; full: ImportReport; display: ImportReport };
  /** List the tenant's keys, revoked and expired ones too, oldest first. */
  "GET /v1/keys": { takes: { limit?: number; page?: string }; full: PageKeyReport; display: PageKeyReport };
  /** Create a key. It is shown only in this answer, so a repeated request creates another. */
  "POST /v1/keys": { takes: { body: NewKey }; full: CreatedKey; display: CreatedKey };
  /** Revoke a key and the tokens that it minted. Once this answers, no process accepts them. */
  "DELETE /v1/keys/{key_id}": { takes: { key_id: string }; full: KeyReport; display: KeyReport };
  /** Read the memory files of a user or a conversation as they stand, by path. */
  "GET /v1/memory": { takes: { limit?: number; page?: string; user?: string; conversation_id?: string; path?: string }; full: PageMemoryFile; display: PageMemoryFile };
  /** Read every version of those files, oldest first, with the conversation that wrote it. */
  "GET /v1/memory/versions": { takes: { limit?: number; page?: string; user?: string; conversation_id?: string; path?: string }; full: PageMemoryFile; display: PageMemoryFile };
  /** Send a Messages request to the model API unchanged, and record the call. */
  "POST /v1/messages": { takes: { body: { model: string; messages: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }>; [name: string]: unknown } }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Have the model API count a request's tokens. No model reads it, so it is not recorded. */
  "POST /v1/messages/count_tokens": { takes: { body: { model: string; messages: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }>; [name: string]: unknown } }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** List the model API's models. */
  "GET /v1/models": { takes: {}; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Read what the model API says of a model. */
  "GET /v1/models/{model_id}": { takes: { model_id: string }; full: Record<string, unknown>; display: Record<string, unknown> };
  /** Stop keeping a pin in view. It stays on the record. */
  "DELETE /v1/pins/{pin_id}": { takes: { pin_id: string }; full: PinReport; display: PinReport };
  /** Read the receipt of a user's or a conversation's erasure again. */
  "GET /v1/receipts/{receipt_id}": { takes: { receipt_id: string }; full: Receipt; display: Receipt };
  /** Read the retention periods, what is in force, and what is due to expire. */
  "GET /v1/retention": { takes: {}; full: RetentionReport; display: RetentionReport };
  /** Set the retention retention_periods. A new or shorter one erases nothing for a day. */
  "POST /v1/retention": { takes: { body?: RetentionChange }; full: RetentionReport; display: RetentionReport };
  /** Take back a new or shorter period that is still waiting. A 409 if none is. */
  "POST /v1/retention/take-back": { takes: {}; full: RetentionReport; display: RetentionReport };
  /** List the tenant's runs, oldest first. */
  "GET /v1/runs": { takes: { limit?: number; page?: string; status?: "cancelled" | "completed" | "failed" | "queued" | "requires_action" | "running"; claimable?: boolean; user?: string; metadata?: string }; full: PageRunReport; display: PageRunReport };
  /** Read a run as it stands. */
  "GET /v1/runs/{run_id}": { takes: { run_id: string; form?: "display" | "full" }; full: RunReport; display: DisplayRun };
  /** Stop a run. The text so far joins the transcript, marked as cancelled. */
  "POST /v1/runs/{run_id}/cancel": { takes: { run_id: string; form?: "display" | "full" }; full: RunReport; display: DisplayRun };
  /** Claim the tool calls that a run waits for. A second claim is a 409. */
  "POST /v1/runs/{run_id}/claim": { takes: { run_id: string; body?: NewClaim }; full: Claim; display: Claim };
  /** Find a phrase in all that is stored for the tenant, a user or a period. */
  "GET /v1/scan": { takes: { limit?: number; page?: string; phrase: string; user?: string; since?: string; until?: string }; full: ScanPage; display: ScanPage };
  /** Find messages in which the user or the assistant said all the words of `q`. */
  "GET /v1/search": { takes: { limit?: number; page?: string; q: string; user?: string; metadata?: string; conversation_id?: string; distinct?: boolean; titles?: boolean }; full: PageHit; display: PageHit };
  /** Read the tenant's policy. */
  "GET /v1/tenant": { takes: {}; full: TenantReport; display: TenantReport };
  /** Change the policy field by field, or set the tenant's upstream key (null removes it). */
  "PATCH /v1/tenant": { takes: { body?: TenantUpdate }; full: TenantReport; display: TenantReport };
  /** End all of a user's tokens. */
  "DELETE /v1/tokens": { takes: { user: string }; full: OneUser; display: OneUser };
  /** Mint a token with which a browser reaches one user's conversations. */
  "POST /v1/tokens": { takes: { body: NewToken }; full: Minted; display: Minted };
  /** Read whose token this is, so that a page can keep two people's drafts apart. */
  "GET /v1/tokens/current": { takes: {}; full: OneUser; display: OneUser };
  /** Read true usage and cost by day, user, model or conversation. */
  "GET /v1/usage": { takes: { limit?: number; page?: string; group_by?: "conversation" | "day" | "model" | "user"; since?: string; until?: string; user?: string; model?: string; conversation?: string }; full: UsageReport; display: UsageReport };
  /** Read the limits that apply to one user. */
  "GET /v1/user_limits": { takes: { user: string }; full: UserLimitsReport; display: UserLimitsReport };
  /** Give one user limits in place of the policy's `user_limits`; null goes back to those. */
  "POST /v1/user_limits": { takes: { body: NewUserLimits }; full: UserLimitsReport; display: UserLimitsReport };
  /** Erase a user's conversations and other data. The receipt names whatever had to stay. */
  "POST /v1/users/erase": { takes: { body: UserErasure }; full: Receipt; display: Receipt };
  /** Check the tenant's records against its ledger. Findings are still a 200. */
  "POST /v1/verify": { takes: { body?: VerifyTenant }; full: Verification; display: Verification };
  /** List the webhooks, oldest first, with how their deliveries stand. */
  "GET /v1/webhooks": { takes: {}; full: WebhookList; display: WebhookList };
  /** Have the feed sent to an address. The secret is shown only in this answer. */
  "POST /v1/webhooks": { takes: { body: NewWebhook }; full: CreatedWebhook; display: CreatedWebhook };
  /** Delete a webhook. Its events stay in the feed. */
  "DELETE /v1/webhooks/{webhook_id}": { takes: { webhook_id: string }; full: DeletedWebhook; display: DeletedWebhook };
  /** Read how a webhook's deliveries stand. */
  "GET /v1/webhooks/{webhook_id}": { takes: { webhook_id: string }; full: WebhookReport; display: WebhookReport };
  /** Have a failing or stopped webhook tried again now. */
  "POST /v1/webhooks/{webhook_id}/retry": { takes: { webhook_id: string }; full: WebhookReport; display: WebhookReport };
  /** Send a request to Vertex unchanged, and record the call. */
  "POST /vertex/projects/{project}/locations/{region}/publishers/anthropic/models/{model_id}:rawPredict": { takes: { project: string; region: string; model_id: string; body: Record<string, unknown> }; full: Record<string, unknown>; display: Record<string, unknown> };
}

export type AddedText = { type: "text_delta"; text: string };
export type Adjustment = { type: string; message: string; message_ids: Array<string> };
export type Answered = { run_id: string | null };
export type Appended = { head: string | null; data: Array<MessageReport> };
export type Approval = { message_id: string; tool_use_id: string; approved: boolean; actor: string; created_at: string };
export type BadLine = { file: string | null; line: number; message: string };
export type BlockHistory = { message_id: string; index: number; type: string; headline: string; transitions: Array<TransitionReport>; data: Array<FateRange>; next_page: string | null };
export type BlockRow = { message_id: string; index: number; type: string; state: string; basis: string; cause?: string | null; tool_use_id?: string };
export type Branching = { parent_id: string | null; children: Array<Child>; current: string | null };
export type CallAnswer = { answer: "cannot_tell" | "not_in_readable_text" | "seen" | "summary_only"; basis: string; certain: boolean; explanation: string; cause: string | null; summary_id: string | null; summary_index: number; other_reader: string | null; call_id: string; simulated: boolean; passes: Array<PassAnswer>; places: Array<Place>; place_count: number; unreadable: Array<Unreadable>; unreadable_count: number };
export type CallReport = { id: string; conversation_id: string; run_id: string | null; source: string; replay_of: string | null; status: string; simulated: boolean; http_status: number | null; request_id: string | null; platform: string | null; region: string | null; model: string; served_by: string | null; settings_version: number; betas: Array<string>; headers: Record<string, string>; parent_id: string | null; message_id: string | null; stop_reason: string | null; applied_edits: unknown; input_transformations: unknown; iterations: unknown; usage: Usage; top_level_usage: unknown; cost_usd: string; left_out_of_top_level: Hidden; lower_bound: boolean; price_date: string | null; context_tokens: number; cleared_blocks: number; uncertain_blocks: number; compacted: boolean; lost_pin_ids: Array<string>; adjustments: Array<Adjustment>; error: RunError | null; fragments: Array<Record<string, unknown>>; request_sha256: string; started_at: string; ended_at: string | null; imported_at: string | null; feedback?: Feedback | null };
export type Changes = { since_call_id: string; call_id: string; model_changed: boolean; system_changed: boolean; tools_added: Array<string>; tools_removed: Array<string>; tools_redefined: Array<string>; uncertain_blocks: number; data: Array<Moved>; next_page: string | null };
export type CheckedTree = { origin: string; size: number; root: string };
export type CheckpointReport = { origin: string; size: number; root: string; note: string; key: string; signed_at: string };
export type Child = { id: string; leaf_id: string };
export type ChosenBlock = { message_id: string; index?: number };
export type Claim = { id: string; conversation_id: string; user: string | null; expires_at: string; round: number; tool_uses: Array<ClaimedCall> };
export type ClaimState = { message_id: string | null; held: boolean; expires_at: string | null };
export type ClaimedCall = { id: string; name: string; input: unknown; may_have_run: boolean };
export type ClearedReport = { call_id: string; simulated: boolean; pass: number | null; version: number; data: Array<Record<string, unknown>>; omitted: Array<OmittedRange>; withheld: Array<Withheld> };
export type CompactingEvent = { type: "compacting" };
export type Compaction = { kind: "on_demand" | "threshold"; trigger: number; due: boolean | null };
export type ComparedCall = { id: string; conversation_id: string; run_id: string | null; source: string; replay_of: string | null; status: string; simulated: boolean; http_status: number | null; request_id: string | null; platform: string | null; region: string | null; model: string; served_by: string | null; settings_version: number; betas: Array<string>; headers: Record<string, string>; parent_id: string | null; message_id: string | null; stop_reason: string | null; applied_edits: unknown; input_transformations: unknown; iterations: unknown; usage: Usage; top_level_usage: unknown; cost_usd: string; left_out_of_top_level: Hidden; lower_bound: boolean; price_date: string | null; context_tokens: number; cleared_blocks: number; uncertain_blocks: number; compacted: boolean; lost_pin_ids: Array<string>; adjustments: Array<Adjustment>; error: RunError | null; fragments: Array<Record<string, unknown>>; request_sha256: string; started_at: string; ended_at: string | null; imported_at: string | null; feedback?: Feedback | null; content: Array<Record<string, unknown>>; blocks: Array<BlockRow> };
export type Context = { request: unknown; betas: Array<string>; headers: Record<string, string>; adjustments: Array<Adjustment>; head: string | null; pending_tool_uses: Array<Record<string, unknown>>; active_run: RunReport | null; warnings: Array<Notice> };
export type ConversationReport = { id: string; user: string | null; name: string | null; title: string | null; metadata: Record<string, string | number | boolean | null>; head: string | null; waiting_run: string | null; message_count: number; call_count: number; model: string | null; source: string; forked_from: Origin | null; parent_conversation_id: string | null; has_children: boolean; cost_usd: string; was_cleared: boolean; was_compacted: boolean; has_uncertain_blocks: boolean; has_lost_pins: boolean; simulated: boolean; hidden: boolean; erased: boolean; created_at: string; updated_at: string; imported_at: string | null; cost_with_children_usd: string; settings: unknown; settings_version: number; options: Options; active_run: string | null; last_run: string | null; warnings?: Array<Notice> };
export type ConversationSummary = { id: string; user: string | null; name: string | null; title: string | null; metadata: Record<string, string | number | boolean | null>; head: string | null; waiting_run: string | null; message_count: number; call_count: number; model: string | null; source: string; forked_from: Origin | null; parent_conversation_id: string | null; has_children: boolean; cost_usd: string; was_cleared: boolean; was_compacted: boolean; has_uncertain_blocks: boolean; has_lost_pins: boolean; simulated: boolean; hidden: boolean; erased: boolean; created_at: string; updated_at: string; imported_at: string | null };
export type ConversationUpdate = { settings?: { model: string; max_tokens: number; betas?: Array<string>; [name: string]: unknown }; options?: Options | null; title?: string | null; metadata?: Record<string, string | number | boolean | null> | null; hidden?: boolean | null; head?: string };
export type Count = { before_edits: number; after_edits: number; estimated?: boolean };
export type Covered = { first_message_id: string; last_message_id: string };
export type CreatedKey = { id: string; role: "admin" | "app" | "auditor"; name: string; created_at: string; revoked_at: string | null; expires_at: string | null; key: string };
export type CreatedWebhook = { id: string; url: string; types: Array<string>; status: "active" | "retrying" | "stopped"; after: string; waiting_since: string | null; delivered_at: string | null; failures: number; failing_since: string | null; last_error: string | null; next_attempt_at: string | null; created_at: string; secret: string };
export type DeletedWebhook = { id: string };
export type Details = { error_code: string };
export type Diagnosis = { code: string; message: string; message_id?: string | null; repair?: Offer | null };
export type Differences = { as_was: Array<Adjustment>; restored: Array<Adjustment> };
export type DisplayConversation = { id: string; title: string | null; head: string | null; active_run: string | null; waiting_run: string | null; last_run: string | null; forked_from: Origin | null; hidden: boolean; created_at: string; updated_at: string };
export type DisplayEvent = RunStartEvent | ReplyStartEvent | CompactingEvent | RetryingEvent | ResetEvent | ErrorEvent | TextEvent | DisplayStoredEvent | DisplayRunEndEvent;
export type DisplayFeedback = { rating: "down" | "up" | null; comment: string | null };
export type DisplayInput = { role: string; content: Array<DisplayText | InlineImage | InlineDocument> };
export type DisplayMessage = { role: string; content: Array<DisplayText | InlineImage | InlineDocument | DisplayToolUse | DisplayToolResult>; id: string; parent_id: string | null; run_id: string | null; stop_reason: string | null; cancelled: boolean; feedback: DisplayFeedback | null; created_at: string };
export type DisplayRun = { id: string; conversation_id: string; status: "cancelled" | "completed" | "failed" | "queued" | "requires_action" | "running"; messages: Array<DisplayMessage>; input_message_ids: Array<string>; waiting_input: Array<DisplayInput>; message_id: string | null; stop_reason: string | null; error: RunError | null; created_at: string; ended_at: string | null };
export type DisplayRunEndEvent = { type: "run_end"; run: DisplayRun };
export type DisplayStoredEvent = { type: "message_stored"; message: DisplayMessage };
export type DisplayText = { type: "text"; text: string; citations?: Array<Link> };
export type DisplayToolResult = { type: "tool_result"; tool_use_id: string; is_error: boolean; output?: string | null };
export type DisplayToolUse = { type: "tool_use"; id: string; name: string; input: unknown; approval?: "approved" | "denied" | "required" | null };
export type DueToExpire = { by: string; conversations?: number; messages?: number; held?: number; unused_files?: number; oldest?: Array<IdleConversation> };
export type EncodedSource = { type: "base64"; media_type: "application/pdf" | "text/csv" | "text/plain"; data: string };
export type ErasedConversation = { conversation_id: string; messages: number; calls: number };
export type Erasure = { reason: string; dry_run?: boolean; preview?: string | null };
export type ErrorBody = { type: string; message: string; details?: Details | null };
export type ErrorEvent = { type: "error"; error: ErrorBody };
export type FateRange = { state: string; basis: string; cause: string | null; summary_id: string | null; summary_index: number; first_call_id: string; last_call_id: string; calls: number; left: boolean; other_reader: string | null; other_reader_fate: FateReport | null; identical_message_id: string | null };
export type FateReport = { state: string; basis: string; cause: string | null; summary_id: string | null; summary_index: number };
export type FeedEvent = { id: string; type: string; created_at: string; data: Record<string, unknown> };
export type FeedPage = { data: Array<FeedEvent>; next_after: string; has_more: boolean };
export type Feedback = { conversation_id: string; message_id: string; call_id: string | null; rating: "down" | "up" | null; comment: string | null; actor: string; created_at: string };
export type FileList = { data: Array<Record<string, unknown>>; next_page: string | null; has_more: boolean; first_id: string | null; last_id: string | null };
export type FileOutcome = { file_id: string | null; outcome: "erased" | "in_use" | "kept" | "kept_by_application" | "no_owner"; upstream: "deleted" | "never_sent" | "not_found" | "present" | "unknown" };
export type FileReport = { file_id: string | null; content: "being_copied" | "erased" | "not_on_record" | "on_record"; upstream: "deleted" | "never_sent" | "not_found" | "present" | "unknown"; created_at?: string | null; user?: string | null; filename?: string | null; mime_type?: string | null; size_bytes?: number | null; sha256?: string | null };
export type Finding = { code: "altered" | "chain" | "checkpoint" | "facts" | "file" | "missing" | "request" | "signature" | "totals" | "tree" | "unaccounted" | "unfinished" | "unreadable"; subject: string; message: string };
export type Fork = { conversation_id: string; forked_from: string };
export type Found = { where: "entry" | "feedback" | "memory" | "message" | "metadata" | "pin" | "reply" | "request" | "response" | "run" | "run_input" | "settings" | "system" | "title" | "tool"; label: string; name?: string | null; message_id?: string | null; call_id?: string | null; run_id?: string | null; settings_version?: number | null; role?: string | null; index?: number; type: string; excerpt: string; created_at: string; imported_at?: string | null; conversation_id: string; title: string | null; user: string | null };
export type FullEvent = RunStartEvent | ReplyStartEvent | CompactingEvent | RetryingEvent | ResetEvent | ErrorEvent | ModelEvent | StoredEvent | RunEndEvent;
export type GivenFile = { file_id: string | null; content: "being_copied" | "erased" | "not_on_record" | "on_record"; upstream: "deleted" | "never_sent" | "not_found" | "present" | "unknown"; created_at?: string | null; user?: string | null; filename?: string | null; mime_type?: string | null; size_bytes?: number | null; sha256?: string | null; message_id: string; index: number; role: "container_upload" | "document" | "image" | "output"; text?: string | null };
export type Health = { head: string | null; problem: Diagnosis | null };
export type Hidden = { tokens: number; cost_usd: string };
export type Hit = { conversation_id: string; title: string | null; user: string | null; message_id: string | null; role: string | null; snippet: string; created_at: string };
export type HoldReport = { id: string; name: string; reason: string; scope: "conversation" | "tenant" | "user"; conversation_id: string | null; user: string | null; placed_at: string; placed_by: string; released_at: string | null; released_by: string | null; conversations: number; messages: number; nothing_on_record: boolean };
export type IdleConversation = { conversation_id: string; updated_at: string; messages: number };
export type ImageSource = { type: "base64"; media_type: "image/gif" | "image/jpeg" | "image/png" | "image/webp"; data: string };
export type ImportReport = { conversations?: number; messages?: number; calls?: number; already_imported?: number; left_out?: Record<string, number>; ignored_fields?: Record<string, number>; bad_lines?: Array<BadLine>; conversation_ids?: Array<string>; dry_run?: boolean };
export type InlineDocument = { type: "document"; source: EncodedSource | TextSource; title?: string | null };
export type InlineImage = { type: "image"; source: ImageSource };
export type Input = {};
export type Kept = { conversation_id: string | null; why: "changed_meanwhile" | "child_remains" | "file_remains" | "legal_hold" | "minimum_retention" | "no_owner" | "started_meanwhile"; holds: Array<NamedHold>; until: string | null; file_id?: string | null };
export type KeyReport = { id: string; role: "admin" | "app" | "auditor"; name: string; created_at: string; revoked_at: string | null; expires_at: string | null };
export type Limits = { budget_usd?: string | null; budget_tokens?: number | null; period?: "day" | "month"; concurrency?: number | null };
export type Link = { url: string; title: string };
export type LogEntry = { seq: number; at: string; kind: string; actor: string; conversation_id: string | null; user: string | null; detail: Record<string, unknown> | null; conversations?: number; actor_name?: string | null };
export type MemoryFile = { path: string; version: number; command: string; text: string | null; conversation_id: string; created_at: string };
export type MessageReport = { id: string; parent_id: string | null; role: string; author: "assistant" | "client" | "onrecord" | "system" | "tool" | "user"; content: unknown; position: number; origin: string; run_id: string | null; call_id: string | null; stop_reason: string | null; cancelled: boolean; covers: Covered | null; other_fields: Record<string, unknown>; created_at: string; imported_at: string | null };
export type Minted = { token: string; expires_at: string };
export type ModelEvent = { type: "content_block_delta" | "content_block_start" | "content_block_stop" | "message_delta" | "message_start" | "message_stop" | "ping" };
export type Moved = { change: "cannot_tell" | "entered" | "left"; basis: string; first_message_id: string; first_index: number; last_message_id: string; last_index: number; blocks: number; before: FateReport; after: FateReport };
export type NamedHold = { id: string; name: string };
export type NewApproval = { tool_use_id: string; approved: boolean };
export type NewClaim = { seconds?: number; claim_id?: string | null };
export type NewCompaction = { stream?: boolean; background?: boolean; instructions?: string | null; preserve?: Array<string>; keep_last_turns?: number | null };
export type NewConversation = { settings?: { model: string; max_tokens: number; betas?: Array<string>; [name: string]: unknown }; user?: string | null; parent_conversation_id?: string | null; title?: string | null; metadata?: Record<string, string | number | boolean | null> | null; options?: Options | null; messages?: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }> };
export type NewEntries = { project_key: string; session_id: string; subpath?: string | null; user?: string | null; lines: Array<string> };
export type NewFeedback = { message_id: string; rating: "down" | "up" | null; comment?: string | null };
export type NewFork = { message_id?: string | null; title?: string | null; metadata?: Record<string, string | number | boolean | null> | null };
export type NewHold = { name: string; reason?: string; conversation_id?: string | null; user?: string | null; tenant?: boolean };
export type NewKey = { role: "admin" | "app" | "auditor"; name?: string; expires_in?: number | null };
export type NewMessages = { messages?: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }>; expected_head?: string | null; parent_id?: string | null; close_tool_calls?: boolean };
export type NewPin = { text?: string | null; message_id?: string | null; index?: number | null };
export type NewResults = { claim_id: string; results: Array<Record<string, unknown>> };
export type NewRun = { stream?: boolean; background?: boolean; messages?: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }>; expected_head?: string | null; parent_id?: string | null; on_busy?: "enqueue" | "interrupt" | "reject"; close_tool_calls?: boolean };
export type NewSummary = { summary: Record<string, unknown>; summarised: number };
export type NewToken = { user: string; settings: { model: string; max_tokens: number; betas?: Array<string>; [name: string]: unknown }; options?: Options; expires_in?: number; keep_settings?: boolean };
export type NewUserLimits = { user: string; limits: Limits | null };
export type NewWebhook = { url: string; types?: Array<string>; after?: string };
export type Notice = { code: string; message: string };
export type Offer = { type: "append" | "branch" | "compact"; description: string };
export type OmittedRange = { first_message_id: string; last_message_id: string; count: number; reason: string; summary_id: string | null; cause: string | null };
export type OneUser = { user: string };
export type Options = { auto_compact?: boolean; auto_cache?: boolean; keep_last_turns?: number; note_after_summary?: string | null; preserve?: Array<string>; on_thinking_mismatch?: "drop" | "error"; memory?: "conversation" | "user" | null; recall?: boolean; show_tools?: Array<string>; approve_tools?: Array<string>; pin_tools?: Array<string>; title_model?: string };
export type Origin = { conversation_id: string; message_id: string | null };
export type PageApproval = { data: Array<Approval>; next_page?: string | null };
export type PageBranching = { data: Array<Branching>; next_page?: string | null };
export type PageCallReport = { data: Array<CallReport>; next_page?: string | null };
export type PageConversationSummary = { data: Array<ConversationSummary>; next_page?: string | null };
export type PageDisplayConversation = { data: Array<DisplayConversation>; next_page?: string | null };
export type PageDisplayMessage = { data: Array<DisplayMessage>; next_page?: string | null };
export type PageDisplayRun = { data: Array<DisplayRun>; next_page?: string | null };
export type PageFeedback = { data: Array<Feedback>; next_page?: string | null };
export type PageHit = { data: Array<Hit>; next_page?: string | null };
export type PageHoldReport = { data: Array<HoldReport>; next_page?: string | null };
export type PageKeyReport = { data: Array<KeyReport>; next_page?: string | null };
export type PageLogEntry = { data: Array<LogEntry>; next_page?: string | null };
export type PageMemoryFile = { data: Array<MemoryFile>; next_page?: string | null };
export type PageMessageReport = { data: Array<MessageReport>; next_page?: string | null };
export type PagePinReport = { data: Array<PinReport>; next_page?: string | null };
export type PageRunReport = { data: Array<RunReport>; next_page?: string | null };
export type PageSessionReport = { data: Array<SessionReport>; next_page?: string | null };
export type PageSettingsReport = { data: Array<SettingsReport>; next_page?: string | null };
export type PageStr = { data: Array<string>; next_page?: string | null };
export type PassAnswer = { pass: number; kind: string; answer: "cannot_tell" | "not_in_readable_text" | "seen" | "summary_only"; basis: string };
export type PhraseHistory = { headline: string; transitions: Array<TransitionReport>; data: Array<PhraseRange>; places: Array<Written>; place_count: number; elsewhere: Array<StoredPlace>; elsewhere_count: number; not_searched: Array<string>; next_page: string | null };
export type PhraseRange = { answer: "cannot_tell" | "not_in_readable_text" | "seen" | "summary_only"; basis: string; certain: boolean; explanation: string; cause: string | null; summary_id: string | null; summary_index: number; other_reader: string | null; first_call_id: string; last_call_id: string; calls: number; left: boolean };
export type PinLoss = { reason: "cleared" | "client" | "compacted" | "hidden" | "limit" | "no_response" | "refused" | "unproven"; call_id: string | null };
export type PinReport = { id: string; conversation_id: string; kind: "block" | "text" | "tool"; text: string | null; message_id: string | null; index: number | null; tool: string | null; tokens: number; status: "active" | "lapsed" | "released" | "removed"; lost: PinLoss | null; created_at: string; ended_at: string | null };
export type Place = { state: string; basis: string; cause: string | null; summary_id: string | null; summary_index: number; where: string; message_id: string | null; index: number; type: string; name: string | null; excerpt: string; counts: boolean };
export type Policy = { limits?: Limits; user_limits?: Limits; retention?: Retention; require_user?: boolean; measure_in_background?: boolean; gateway_binding_report?: boolean; auditors_may_replay?: boolean; pin_tools?: Array<string>; workspaces?: Array<string>; upstream?: UpstreamChoice | null };
export type Preview = { request: unknown; request_bytes: number; request_sha256: string; betas: Array<string>; headers: Record<string, string>; adjustments: Array<Adjustment>; refusal: string | null; tokens: Count | null; compaction: Compaction | null; warnings: Array<Notice> };
export type PreviewInput = { messages?: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }> };
export type Readiness = { status: "degraded" | "ok" };
export type Receipt = { id?: string | null; dry_run: boolean; preview?: string | null; complete?: boolean; nothing_on_record?: boolean; reason: string; at: string; actor: string; ledger_seq?: number | null; erased?: Array<ErasedConversation>; user_data?: Record<string, number>; files?: Array<FileOutcome>; kept?: Array<Kept>; forks?: Array<Fork>; pending?: Array<string>; may_remain?: Array<string> };
export type Release = { reason?: string };
export type RepairInput = { expected_head?: string | null };
export type Repaired = { head: string | null; problem: Diagnosis | null; repaired: Diagnosis | null; run: RunReport | null };
export type ReplayEstimate = { calls: number; input_tokens: number; cost_usd: string | null; max_cost_usd: string | null };
export type ReplayOrder = { restore: "all" | Array<ChosenBlock>; samples?: number; dry_run?: boolean };
export type ReplayReport = { original: ComparedCall; as_was: Array<ComparedCall>; restored: Array<ComparedCall>; differences: Differences; estimate: ReplayEstimate | null; cost_usd: string; lower_bound: boolean; caveats: Array<string> };
export type ReplyStartEvent = { type: "reply_start"; message_id: string; call_id?: string };
export type ResetEvent = { type: "reset"; message_id: string };
export type Retention = { minimum_days?: number | null; expire_after_days?: number | null };
export type RetentionChange = { minimum_days?: number | null; expire_after_days?: number | null; dry_run?: boolean };
export type RetentionReport = { dry_run: boolean; periods: Retention; in_force: Retention; waits_until: string | null; due: DueToExpire; changes: Array<string> };
export type RetryingEvent = { type: "retrying"; seconds: number };
export type RunEndEvent = { type: "run_end"; run: RunReport };
export type RunError = { type: string; message: string };
export type RunReport = { id: string; conversation_id: string; kind: string; status: "cancelled" | "completed" | "failed" | "queued" | "requires_action" | "running"; messages: Array<MessageReport>; input_message_ids: Array<string>; waiting_input: Array<unknown>; message_id: string | null; stop_reason: string | null; pending_tool_use_ids: Array<string>; call_ids: Array<string>; usage: Usage; cost_usd: string; lower_bound: boolean; error: RunError | null; warnings: Array<Notice>; created_at: string; ended_at: string | null };
export type RunStartEvent = { type: "run_start"; run_id: string };
export type ScanPage = { data: Array<Found>; messages_read: number; next_page: string | null; not_searched: Array<string>; conversations_done?: number; conversations?: number };
export type SessionReport = { conversation_id: string; session_id: string; subpath: string | null; entry_count: number; mtime: number; summary: Record<string, unknown> | null; summarised: number };
export type SettingChange = { field: string; kind: "added" | "changed" | "removed"; diff: Array<string> };
export type SettingsReport = { version: number; created_at: string; actor: string | null; settings: unknown; options: Options; changes: Array<SettingChange> };
export type StoredEvent = { type: "message_stored"; message: MessageReport };
export type StoredPlace = { where: "entry" | "feedback" | "memory" | "message" | "metadata" | "pin" | "reply" | "request" | "response" | "run" | "run_input" | "settings" | "system" | "title" | "tool"; label: string; name?: string | null; message_id?: string | null; call_id?: string | null; run_id?: string | null; settings_version?: number | null; role?: string | null; index?: number; type: string; excerpt: string; created_at: string; imported_at?: string | null };
export type TenantReport = { name: string; policy: Policy; has_upstream_key: boolean; created_at: string; expiry_waits_until: string | null };
export type TenantUpdate = { policy?: Record<string, unknown>; upstream_key?: string | null };
export type TextEvent = { type: "content_block_delta"; index: number; delta: AddedText };
export type TextSource = { type: "text"; media_type: "text/csv" | "text/plain"; data: string };
export type Total = { key: string | null; calls: number; usage: Usage; cost_usd: string; top_level_cost_usd: string; left_out_of_top_level: Hidden; compaction_cost_usd: string; lower_bound: boolean; simulated_calls: number };
export type TransitionReport = { call_id: string; state: "cannot_tell" | "gone" | "seen" | "summary_only"; basis: string; cause: string | null; summary_id: string | null; summary_index: number; explanation: string; on_latest_branch: boolean };
export type Unreadable = { message_id: string | null; index: number; type: string; kind: string; state: string; basis: string };
export type UpstreamChoice = { platform: "anthropic" | "aws" | "bedrock" | "bedrock-messages" | "foundry" | "google-cloud" | "vertex"; region?: string | null; project?: string | null; workspace?: string | null; resource?: string | null; url?: string | null; models?: Record<string, string> };
export type Usage = { input_tokens: number; output_tokens: number; cache_creation_input_tokens: number; cache_read_input_tokens: number };
export type UsageReport = { group_by: "conversation" | "day" | "model" | "user"; total: Total; data: Array<Total>; next_page: string | null };
export type UserAssignment = { user: string };
export type UserErasure = { reason: string; dry_run?: boolean; preview?: string | null; user: string };
export type UserLimitsReport = { user: string; limits: Limits; overridden: boolean };
export type Verification = { ok?: boolean; findings?: Array<Finding>; finding_count?: number; not_checked?: Array<string>; events?: number; conversations?: number; events_not_reread?: number; conversations_not_reread?: number; masked_records?: number; checkpoints?: Array<CheckedTree>; complete_up_to?: number | null };
export type VerifyTenant = { checkpoint?: string | null; only_new?: boolean };
export type ViewReport = { call_id: string; simulated: boolean; pass: number | null; passes: number; kind: string | null; model: string | null; rules: number; version: number; versions: number; measurement: Record<string, unknown> | null; measured_at: string | null; system: unknown; tools: unknown; tool_states: Array<Record<string, unknown>>; messages: Array<Record<string, unknown>>; message_ids: Array<string>; blocks: Array<BlockRow>; omitted: Array<OmittedRange>; withheld: Array<Withheld>; files: Array<GivenFile>; caveats: Array<Record<string, unknown>> };
export type WebhookList = { data: Array<WebhookReport> };
export type WebhookReport = { id: string; url: string; types: Array<string>; status: "active" | "retrying" | "stopped"; after: string; waiting_since: string | null; delivered_at: string | null; failures: number; failing_since: string | null; last_error: string | null; next_attempt_at: string | null; created_at: string };
export type Withheld = { message_id: string; index: number; type: string; reason: string };
export type Written = { message_id: string; index: number; type: string; excerpt: string };
