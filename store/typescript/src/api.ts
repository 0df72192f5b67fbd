// Written by `python -m scripts.generate_client`. Do not edit.

export interface Routes {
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
  /** Approve or deny a call of one of `options.approve_tools`. The decision is final. */
  "POST /v1/conversations/{conversation_id}/approvals": { takes: { conversation_id: string; body: NewApproval }; full: Answered; display: Answered };
  /** List each message that has several children, with the newest leaf under each child. */
  "GET /v1/conversations/{conversation_id}/branches": { takes: { conversation_id: string; limit?: number; page?: string; head?: string }; full: PageBranching; display: PageBranching };
  /** Rate a reply. */
  "POST /v1/conversations/{conversation_id}/feedback": { takes: { conversation_id: string; body: NewFeedback }; full: DisplayFeedback; display: DisplayFeedback };
  /** Copy the transcript up to a message into a new conversation. */
  "POST /v1/conversations/{conversation_id}/fork": { takes: { conversation_id: string; body?: NewFork }; full: ConversationReport; display: DisplayConversation };
  /** Read the transcript, oldest first. `head` chooses another branch. */
  "GET /v1/conversations/{conversation_id}/messages": { takes: { conversation_id: string; limit?: number; page?: string; head?: string; order?: "asc" | "desc"; form?: "display" | "full" }; full: PageMessageReport; display: PageDisplayMessage };
  /** List a conversation's runs, oldest first. */
  "GET /v1/conversations/{conversation_id}/runs": { takes: { conversation_id: string; limit?: number; page?: string; form?: "display" | "full" }; full: PageRunReport; display: PageDisplayRun };
  /** Have a worker answer. A run that fails is still a 200. */
  "POST /v1/conversations/{conversation_id}/runs": { takes: { conversation_id: string; form?: "display" | "full"; body?: NewRun }; full: RunReport; display: DisplayRun };
  /** Have a small model write the title. The call is recorded and billed like any other. */
  "POST /v1/conversations/{conversation_id}/title": { takes: { conversation_id: string; body?: Input }; full: ConversationReport; display: DisplayConversation };
  /** Read a run as it stands. */
  "GET /v1/runs/{run_id}": { takes: { run_id: string; form?: "display" | "full" }; full: RunReport; display: DisplayRun };
  /** Stop a run. The text so far joins the transcript, marked as cancelled. */
  "POST /v1/runs/{run_id}/cancel": { takes: { run_id: string; form?: "display" | "full" }; full: RunReport; display: DisplayRun };
  /** Find messages in which the user or the assistant said all the words of `q`. */
  "GET /v1/search": { takes: { limit?: number; page?: string; q: string; user?: string; metadata?: string; conversation_id?: string; distinct?: boolean; titles?: boolean }; full: PageHit; display: PageHit };
  /** End all of a user's tokens. */
  "DELETE /v1/tokens": { takes: { user: string }; full: OneUser; display: OneUser };
  /** Mint a token with which a browser reaches one user's conversations. */
  "POST /v1/tokens": { takes: { body: NewToken }; full: Minted; display: Minted };
  /** Read whose token this is, so that a page can keep two people's drafts apart. */
  "GET /v1/tokens/current": { takes: {}; full: OneUser; display: OneUser };
}

export type AddedText = { type: "text_delta"; text: string };
export type Answered = { run_id: string | null };
export type Branching = { parent_id: string | null; children: Array<Child>; current: string | null };
export type Child = { id: string; leaf_id: string };
export type CompactingEvent = { type: "compacting" };
export type ConversationReport = { id: string; user: string | null; name: string | null; title: string | null; metadata: Record<string, string | number | boolean | null>; head: string | null; waiting_run: string | null; message_count: number; call_count: number; model: string | null; source: string; forked_from: Origin | null; parent_conversation_id: string | null; has_children: boolean; cost_usd: string; was_cleared: boolean; was_compacted: boolean; has_uncertain_blocks: boolean; has_lost_pins: boolean; simulated: boolean; hidden: boolean; erased: boolean; created_at: string; updated_at: string; imported_at: string | null; cost_with_children_usd: string; settings: unknown; settings_version: number; options: Options; active_run: string | null; last_run: string | null; warnings?: Array<Notice> };
export type ConversationSummary = { id: string; user: string | null; name: string | null; title: string | null; metadata: Record<string, string | number | boolean | null>; head: string | null; waiting_run: string | null; message_count: number; call_count: number; model: string | null; source: string; forked_from: Origin | null; parent_conversation_id: string | null; has_children: boolean; cost_usd: string; was_cleared: boolean; was_compacted: boolean; has_uncertain_blocks: boolean; has_lost_pins: boolean; simulated: boolean; hidden: boolean; erased: boolean; created_at: string; updated_at: string; imported_at: string | null };
export type ConversationUpdate = { settings?: { model: string; max_tokens: number; betas?: Array<string>; [name: string]: unknown }; options?: Options | null; title?: string | null; metadata?: Record<string, string | number | boolean | null> | null; hidden?: boolean | null; head?: string };
export type Covered = { first_message_id: string; last_message_id: string };
export type Details = { error_code: string };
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
export type EncodedSource = { type: "base64"; media_type: "application/pdf" | "text/csv" | "text/plain"; data: string };
export type ErrorBody = { type: string; message: string; details?: Details | null };
export type ErrorEvent = { type: "error"; error: ErrorBody };
export type FullEvent = RunStartEvent | ReplyStartEvent | CompactingEvent | RetryingEvent | ResetEvent | ErrorEvent | ModelEvent | StoredEvent | RunEndEvent;
export type Hit = { conversation_id: string; title: string | null; user: string | null; message_id: string | null; role: string | null; snippet: string; created_at: string };
export type ImageSource = { type: "base64"; media_type: "image/gif" | "image/jpeg" | "image/png" | "image/webp"; data: string };
export type InlineDocument = { type: "document"; source: EncodedSource | TextSource; title?: string | null };
export type InlineImage = { type: "image"; source: ImageSource };
export type Input = {};
export type Link = { url: string; title: string };
export type MessageReport = { id: string; parent_id: string | null; role: string; author: "assistant" | "client" | "onrecord" | "system" | "tool" | "user"; content: unknown; position: number; origin: string; run_id: string | null; call_id: string | null; stop_reason: string | null; cancelled: boolean; covers: Covered | null; other_fields: Record<string, unknown>; created_at: string; imported_at: string | null };
export type Minted = { token: string; expires_at: string };
export type ModelEvent = { type: "content_block_delta" | "content_block_start" | "content_block_stop" | "message_delta" | "message_start" | "message_stop" | "ping" };
export type NewApproval = { tool_use_id: string; approved: boolean };
export type NewConversation = { settings?: { model: string; max_tokens: number; betas?: Array<string>; [name: string]: unknown }; user?: string | null; parent_conversation_id?: string | null; title?: string | null; metadata?: Record<string, string | number | boolean | null> | null; options?: Options | null; messages?: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }> };
export type NewFeedback = { message_id: string; rating: "down" | "up" | null; comment?: string | null };
export type NewFork = { message_id?: string | null; title?: string | null; metadata?: Record<string, string | number | boolean | null> | null };
export type NewRun = { stream?: boolean; background?: boolean; messages?: Array<{ role: "user" | "assistant" | "system"; content?: string | Array<{ type: string; [name: string]: unknown }>; [name: string]: unknown }>; expected_head?: string | null; parent_id?: string | null; on_busy?: "enqueue" | "interrupt" | "reject"; close_tool_calls?: boolean };
export type NewToken = { user: string; settings: { model: string; max_tokens: number; betas?: Array<string>; [name: string]: unknown }; options?: Options; expires_in?: number; keep_settings?: boolean };
export type Notice = { code: string; message: string };
export type OneUser = { user: string };
export type Options = { auto_compact?: boolean; auto_cache?: boolean; keep_last_turns?: number; note_after_summary?: string | null; preserve?: Array<string>; on_thinking_mismatch?: "drop" | "error"; memory?: "conversation" | "user" | null; recall?: boolean; show_tools?: Array<string>; approve_tools?: Array<string>; pin_tools?: Array<string>; title_model?: string };
export type Origin = { conversation_id: string; message_id: string | null };
export type PageBranching = { data: Array<Branching>; next_page?: string | null };
export type PageConversationSummary = { data: Array<ConversationSummary>; next_page?: string | null };
export type PageDisplayConversation = { data: Array<DisplayConversation>; next_page?: string | null };
export type PageDisplayMessage = { data: Array<DisplayMessage>; next_page?: string | null };
export type PageDisplayRun = { data: Array<DisplayRun>; next_page?: string | null };
export type PageHit = { data: Array<Hit>; next_page?: string | null };
export type PageMessageReport = { data: Array<MessageReport>; next_page?: string | null };
export type PageRunReport = { data: Array<RunReport>; next_page?: string | null };
export type ReplyStartEvent = { type: "reply_start"; message_id: string; call_id?: string };
export type ResetEvent = { type: "reset"; message_id: string };
export type RetryingEvent = { type: "retrying"; seconds: number };
export type RunEndEvent = { type: "run_end"; run: RunReport };
export type RunError = { type: string; message: string };
export type RunReport = { id: string; conversation_id: string; kind: string; status: "cancelled" | "completed" | "failed" | "queued" | "requires_action" | "running"; messages: Array<MessageReport>; input_message_ids: Array<string>; waiting_input: Array<unknown>; message_id: string | null; stop_reason: string | null; pending_tool_use_ids: Array<string>; call_ids: Array<string>; usage: Usage; cost_usd: string; lower_bound: boolean; error: RunError | null; warnings: Array<Notice>; created_at: string; ended_at: string | null };
export type RunStartEvent = { type: "run_start"; run_id: string };
export type StoredEvent = { type: "message_stored"; message: MessageReport };
export type TextEvent = { type: "content_block_delta"; index: number; delta: AddedText };
export type TextSource = { type: "text"; media_type: "text/csv" | "text/plain"; data: string };
export type Usage = { input_tokens: number; output_tokens: number; cache_creation_input_tokens: number; cache_read_input_tokens: number };
