// One conversation, as a chat screen needs it, for any framework.
//
// It keeps no history of its own: after anything happens it reads the store again and follows the
// active run, so a reload and a second device need no code of their own. An action never throws. It
// gives false and sets `state.error`, and what the user typed goes back where it was typed.

import type { DisplayEvent, NewRun } from "./api.js";
import { type CallOptions, type Client, invalidToken, OnRecordError, sleep } from "./client.js";
import { joined, keep, kept } from "./drafts.js";
import { isLatest, read, type Reading } from "./reading.js";
import { type Block, type ChatState, filesOf, isBusy, type Message, type Status, textOf } from "./state.js";

const TITLE_LENGTH = 60;
const POLL_MS = 500;
const MAX_POLL_MS = 5000;
const STALL_MS = 5000;
const TYPED = ["draft", "files", "editing"] as const;
const CONVERSATION = "/v1/conversations/{conversation_id}";

export class Chat {
  /** Replaced, never changed, so that frameworks can compare it. */
  state: ChatState;
  #client: Client;
  #listeners = new Set<() => void>();
  #seen?: Reading;
  #owner?: string; // Whose drafts these are. Unset until the token is known to reach them.
  #watching?: AbortController; // Unset while the chat is closed.
  #reading: Promise<unknown> = Promise.resolve();
  #writing = Promise.resolve(true);
  #writes = 0;
  #stops = 0;
  #runId: string | null = null;
  #refusal: OnRecordError | null = null;
  #returned?: string; // The run whose input has been given back.
  #timer?: ReturnType<typeof setTimeout>;

  /** Without an id, the conversation is created with its first message. */
  constructor(client: Client, id: string | null = null) {
    this.#client = client;
    const typed = { draft: "", files: [], editing: null };
    this.state = { id: id || null, title: null, messages: [], status: "loading", isConnected: true, retryIn: 0, error: null, ...typed };
  }

  /** Hear of each change. The chat is open, and follows the store, while anyone listens. */
  subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    if (!this.#watching) {
      this.#watch();
      for (const name of ["focus", "visibilitychange"]) globalThis.addEventListener?.(name, this.refresh);
    }
    return () => {
      this.#listeners.delete(listener);
      if (this.#listeners.size) return;
      for (const name of ["focus", "visibilitychange"]) globalThis.removeEventListener?.(name, this.refresh);
      clearTimeout(this.#timer);
      this.#watching?.abort();
      this.#watching = undefined;
    };
  };

  /** Look for what another tab or device has added. */
  refresh = (): void => {
    if (this.#watching && !this.#writes && !isBusy(this.state)) this.#watch();
  };

  setDraft = (draft: string): void => this.#set({ draft });
  setFiles = (files: Block[]): void => this.#set({ files });
  setEditing = (editing: ChatState["editing"]): void => this.#set({ editing });
  setError = (error: OnRecordError | null): void => this.#set({ error: (this.#refusal = error) });

  /** Send a message: by default, the draft and its files. */
  async send(text = this.state.draft, files = this.state.files): Promise<boolean> {
    const isSent = await this.#answer(async () => {
      // A tool call that was left unanswered must not hold the chat up.
      await this.#start({ messages: [said(text, files)], close_tool_calls: true }, text || "Attachment");
      const { draft } = this.state;
      const rest = this.state.files.filter((file) => !files.includes(file));
      this.#set({ draft: draft.startsWith(text) ? draft.slice(text.length).trimStart() : draft, files: rest });
    });
    if (!isSent) this.#giveBack(text, files);
    return isSent;
  }

  /** Answer a changed message, on a new branch. It keeps its attachments. */
  async edit(id: string, text: string, files: Block[] = []): Promise<boolean> {
    const old = this.state.messages.find((message) => message.id === id);
    const isSent = await this.#answer(async () => {
      if (old?.role !== "user" || old.pending) throw new OnRecordError("That message cannot be edited.", 400);
      await this.#start({ messages: [said(text, [...filesOf(old), ...files])], parent_id: old.parent_id ?? "root" });
      this.#set({ editing: null });
    });
    if (!isSent) this.#set({ editing: { id, text } });
    return isSent;
  }

  /** Answer again the question at or before this message: by default, the last. A turn that broke off goes on from its tools' results. */
  regenerate(id?: string): Promise<boolean> {
    return this.#answer(async () => {
      const { messages } = this.state;
      const upTo = id ? messages.slice(0, messages.findIndex((message) => message.id === id) + 1) : messages;
      const question = upTo.findLast(({ role }) => role === "user");
      if (!question) throw new OnRecordError("There is nothing to answer.", 400, "nothing_to_answer");
      // Starting over would have the model call its tools a second time.
      const seen = this.#seen;
      if (seen && question === messages.findLast(({ role }) => role === "user")) {
        if (statusOf(seen) === "tools") throw new OnRecordError("A tool is at work. Wait for it, or send a message.", 409, "busy");
        if (seen.run?.status === "failed" || seen.run?.status === "cancelled") {
          try {
            return await this.#start({});
          } catch (error) {
            if (!["nothing_to_answer", "tool_calls_pending"].includes(asError(error).code ?? "")) throw error;
          }
        }
      }
      await this.#start({ parent_id: question.id });
    });
  }

  /** Stop the answer. Its text so far stays, and a message that was only queued returns to the draft. */
  async stop(): Promise<boolean> {
    this.#stops++;
    const isStopped = await this.#act(async (options) => {
      if (this.#runId) await this.#client.call("POST /v1/runs/{run_id}/cancel", { run_id: this.#runId }, options);
    });
    this.#stops--;
    return isStopped;
  }

  /** Show another version: one of a message's `versions.heads`. */
  switchTo(head: string): Promise<boolean> {
    return this.#act((options) => this.#client.call(`PATCH ${CONVERSATION}`, this.#with({ head }), options));
  }

  approve(tool_use_id: string, approved: boolean): Promise<boolean> {
    return this.#act((options) =>
      this.#client.call(`POST ${CONVERSATION}/approvals`, this.#with({ tool_use_id, approved }), options),
    );
  }

  rate(message_id: string, rating: "up" | "down" | null, comment?: string): Promise<boolean> {
    return this.#act(async (options) => {
      await this.#client.call(`POST ${CONVERSATION}/feedback`, this.#with({ message_id, rating, comment }), options);
      const feedback = rating && { rating, comment: comment ?? null };
      this.#set({ messages: this.state.messages.map((each) => (each.id === message_id ? { ...each, feedback } : each)) });
    });
  }

  /** Have a small model write the title. It is a billed call. */
  writeTitle(): Promise<boolean> {
    return this.#act((options) => this.#client.call(`POST ${CONVERSATION}/title`, this.#with({}), options));
  }

  #with<const Body>(body: Body) {
    return { conversation_id: this.state.id ?? "", body };
  }

  #options(signal?: AbortSignal): CallOptions {
    return { signal, onConnection: (isConnected) => isConnected === this.state.isConnected || this.#set({ isConnected }) };
  }

  async #answer(start: () => Promise<void>): Promise<boolean> {
    if (isBusy(this.state) && !this.#stops) {
      this.setError(new OnRecordError("An answer is being written. Wait for it, or stop it.", 409, "busy"));
      return false;
    }
    this.#set({ status: "sending" });
    return this.#act(async () => {
      if (!this.#seen) await this.#reading;
      this.#watching?.abort();
      this.#set({ status: "sending" });
      await start();
    });
  }

  async #start(fields: NewRun, title = ""): Promise<void> {
    const [client, options] = [this.#client, this.#options()];
    const firstLine = [...title.trim().split("\n")[0]].slice(0, TITLE_LENGTH).join("");
    const id = this.state.id ?? (await client.call("POST /v1/conversations", { body: { title: firstLine } }, options)).id;
    // The service refuses this if another device has added what this one has not shown.
    const body = { ...fields, expected_head: this.#seen?.conversation.head ?? "root", background: true };
    try {
      this.#runId = (await client.call(`POST ${CONVERSATION}/runs`, { conversation_id: id, body }, options)).id;
    } catch (error) {
      if (!this.state.id) await client.call(`DELETE ${CONVERSATION}`, { conversation_id: id }, { maxRetries: 0 }).catch(() => {});
      throw error;
    }
    if (this.state.id) return;
    for (const name of TYPED) if (this.#owner) keep(this.#owner, name, null);
    this.#owner = id;
    this.#set({ id });
  }

  /** Make one write at a time, and read the chat again after each. */
  #act(write: (options: CallOptions) => Promise<unknown>): Promise<boolean> {
    this.#writes++;
    this.setError(null);
    return (this.#writing = this.#writing.then(async () => {
      const refusal = await write(this.#options()).then(() => null, asError);
      this.#writes--;
      if (refusal) this.setError(refusal);
      const reading = this.#watch();
      if (refusal?.status !== 0) await reading; // With the service away, that could be long.
      return !refusal;
    }));
  }

  /** Show the chat as it stands, which settles the promise, and follow it until it is at rest. */
  #watch(): Promise<unknown> {
    this.#watching?.abort();
    const watching = new AbortController();
    const { signal } = watching;
    if (this.#listeners.size) this.#watching = watching;
    const options = { ...this.#options(signal), maxRetries: this.#watching ? Infinity : undefined };
    const shown = this.#show(options);
    (async () => {
      for (let seen = await shown; seen && this.#watching === watching && (await this.#follow(seen, options)); ) {
        seen = await this.#show(options);
      }
    })().catch((error) => {
      if (!signal.aborted) this.#set({ status: "idle", isConnected: true, error: asError(error) });
    });
    return (this.#reading = shown.catch(() => {}));
  }

  async #show(options: CallOptions): Promise<Reading | undefined> {
    const { id } = this.state;
    if (!id) {
      this.#adopt(this.#owner ?? `user:${(await this.#client.call("GET /v1/tokens/current", {}, options)).user}`);
      return void (this.#writes || this.#set({ status: "idle" }));
    }
    const seen = await read(this.#client, id, this.state.messages, options);
    options.signal?.throwIfAborted();
    const { conversation, run, messages, unsent } = (this.#seen = seen);
    this.#runId = run && !run.ended_at ? run.id : null;
    this.#adopt(id);
    if (run && unsent.length && (this.#returned ?? kept(id, "returned")) !== run.id) {
      keep(id, "returned", (this.#returned = run.id));
      this.#giveBack(textOf({ content: unsent }), filesOf({ content: unsent }));
    }
    const failure = run?.error && isLatest(run, conversation) ? run.error : null;
    const error = this.#refusal ?? (failure && new OnRecordError(failure.message, 502, failure.type));
    this.#set({ title: conversation.title, messages, status: statusOf(seen), error });
    return seen;
  }

  /** Wait until there is something new to read. False if nothing is expected. */
  async #follow({ conversation, run }: Reading, options: CallOptions): Promise<boolean> {
    if (run && !run.ended_at) {
      const stored = new Set(this.state.messages.map(({ id }) => id));
      for await (const event of this.#client.follow(run.id, options)) {
        // A queued run moves the head when it starts.
        const hasStarted = run.status === "queued" && event.type !== "run_start";
        if (hasStarted || event.type === "run_end") break;
        this.#apply(event, stored);
      }
      return true;
    }
    if (!conversation.waiting_run) return false;
    // Tool results come from the product's server, in a run of their own.
    for (let wait = POLL_MS; ; wait = Math.min(wait * 1.2, MAX_POLL_MS)) {
      await sleep(wait, options.signal);
      const now = await this.#client.call(`GET ${CONVERSATION}`, { conversation_id: conversation.id }, options);
      if (JSON.stringify(now) !== JSON.stringify(conversation)) return true;
    }
  }

  #apply(event: DisplayEvent, stored: Set<string>): void {
    const last = this.state.messages.at(-1);
    const live = last?.pending && last.role === "assistant" ? last : undefined;
    const before = live ? this.state.messages.slice(0, -1) : this.state.messages;
    const show = (status: Status, ...added: Message[]) => this.#set({ status, messages: [...before, ...added] });
    if (event.type === "reply_start" && !stored.has(event.message_id)) {
      show("thinking", { id: event.message_id, role: "assistant", content: [], pending: true });
    } else if (event.type === "content_block_delta" && live) {
      show("writing", { ...live, content: [{ type: "text", text: textOf(live) + event.delta.text }] });
      this.#timer = setTimeout(() => this.#set({ status: "stalled" }), STALL_MS);
    } else if (event.type === "message_stored" && !stored.has(event.message.id)) {
      show("thinking", event.message);
    } else if (event.type === "reset") {
      show("thinking");
    } else if (event.type === "compacting") {
      this.#set({ status: "compacting" });
    } else if (event.type === "retrying") {
      this.#countDownTo(Date.now() + event.seconds * 1000);
    }
  }

  #countDownTo(time: number): void {
    const retryIn = Math.max(0, Math.ceil((time - Date.now()) / 1000));
    this.#set({ status: "retrying", retryIn });
    if (retryIn) this.#timer = setTimeout(() => this.#countDownTo(time), 1000);
  }

  #adopt(owner: string): void {
    if (this.#owner) return;
    const { draft, files, editing } = this.state;
    const typed = {
      draft: joined(kept<string>(owner, "draft") ?? "", draft),
      files: [...(kept<Block[]>(owner, "files") ?? []), ...files],
      editing: editing ?? kept<ChatState["editing"]>(owner, "editing"),
    };
    this.#owner = owner;
    this.#set(typed);
  }

  #giveBack(text: string, files: Block[]): void {
    const { draft, files: attached } = this.state;
    this.#set({ draft: draft.startsWith(text) ? draft : joined(text, draft), files: [...new Set([...files, ...attached])] });
  }

  #set(changes: Partial<ChatState>): void {
    if (changes.status) clearTimeout(this.#timer);
    this.state = { ...this.state, ...changes };
    for (const name of TYPED) if (this.#owner && name in changes) keep(this.#owner, name, changes[name]);
    for (const listener of [...this.#listeners]) listener();
  }
}

function said(text: string, files: Block[]) {
  if (!text.trim() && !files.length) throw new OnRecordError("Write a message first.", 400, "empty_content");
  return { role: "user" as const, content: files.length ? [...files, ...(text.trim() ? [{ type: "text", text }] : [])] : text };
}

function statusOf({ conversation, run, messages }: Reading): Status {
  if (run && !run.ended_at) return run.status === "queued" ? "queued" : "thinking";
  if (!conversation.waiting_run) return "idle";
  const blocks = messages.at(-1)?.content ?? [];
  return blocks.some((block) => block.type === "tool_use" && block.approval === "required") ? "approval" : "tools";
}

function asError(error: unknown): OnRecordError {
  if (!(error instanceof OnRecordError)) return new OnRecordError(String(error), 400);
  // The service takes a mangled token for a key, and words its refusal for a programmer.
  return error.code === "authentication_error" ? invalidToken() : error;
}
