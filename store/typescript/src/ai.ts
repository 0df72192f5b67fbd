// A ChatTransport for the Vercel AI SDK. It takes only types from `ai`.

import type { ChatTransport, DynamicToolUIPart, FinishReason, UIMessage, UIMessageChunk } from "ai";
import { attach } from "./attachments.js";
import type { Chat } from "./chat.js";
import { type Block, isBusy, type Message, noteOn, statusText, type Status, textOf } from "./state.js";

/** `messageId` is the stored message to rate. `note` says why a reply is not a whole answer. */
export type Metadata = Pick<Message, "versions" | "feedback"> & { messageId: string; note: string };
export type OnRecordMessage = UIMessage<Metadata, { status: { status: Status; text: string } }>;

type Part = OnRecordMessage["parts"][number];
type Transport = ChatTransport<OnRecordMessage>;

/** The part of `useChat`'s result that the transport drives. */
interface Screen {
  setMessages(messages: OnRecordMessage[]): void;
  resumeStream(): unknown;
}

const FINISHES: Record<string, FinishReason> = { max_tokens: "length", refusal: "content-filter", tool_use: "tool-calls" };

export class OnRecordTransport implements Transport {
  readonly resumeStreamIsReplay = true;
  #screen?: Screen;
  #request?: object; // The one that `useChat` is reading. Its messages are left alone meanwhile.
  #shown?: Message[];

  constructor(readonly chat: Chat) {}

  /** Keep `useChat` showing the stored history, and following any run. Gives the way to disconnect. */
  connect({ setMessages, resumeStream }: Screen): () => void {
    this.#screen = { setMessages, resumeStream };
    this.#shown = undefined;
    const unsubscribe = this.chat.subscribe(() => this.#sync());
    this.#sync();
    return () => {
      this.#screen = undefined;
      unsubscribe();
    };
  }

  sendMessages: Transport["sendMessages"] = async ({ trigger, messageId, messages, abortSignal }) => {
    const end = this.#begin(abortSignal);
    try {
      if (!(await this.#submit(trigger, messageId, messages))) throw this.chat.state.error;
      return this.#stream(end, abortSignal);
    } catch (error) {
      end();
      throw error;
    }
  };

  reconnectToStream: Transport["reconnectToStream"] = async ({ abortSignal }) => {
    if (!isBusy(this.chat.state)) return null;
    return this.#stream(this.#begin(abortSignal), abortSignal);
  };

  async #submit(trigger: string, messageId: string | undefined, messages: OnRecordMessage[]): Promise<boolean> {
    const [chat, last] = [this.chat, messages.at(-1)];
    // A message has the SDK's own id until its answer ends, so it may have to be found by place.
    const questions = messages.filter(({ role }) => role === "user");
    const stored = chat.state.messages.filter(({ role }) => role === "user");
    const question = stored.find(({ id }) => id === questions.at(-1)?.id) ?? stored[questions.length - 1];
    if (trigger === "regenerate-message") return chat.regenerate(question?.id);
    if (last?.role !== "user") {
      for (const part of last?.parts ?? []) {
        if (part.type !== "dynamic-tool" || part.state !== "approval-responded") continue;
        if (!(await chat.approve(part.toolCallId, part.approval.approved))) return false;
      }
      return true;
    }
    const text = last.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
    const files: Block[] = [];
    try {
      for (const part of last.parts) if (part.type === "file") files.push(await attach(await fileOf(part)));
    } catch (error) {
      chat.setDraft(chat.state.draft || text);
      throw error;
    }
    if (!messageId) return chat.send(text, [...files, ...chat.state.files]);
    // `sendMessage()` without arguments asks for an answer to what is there.
    const isSame = question && question.id === chat.state.messages.at(-1)?.id && textOf(question) === text;
    return isSame && !files.length ? chat.regenerate() : chat.edit(question?.id ?? messageId, text, files);
  }

  /** Note a request of `useChat`'s, and give the function that ends it. */
  #begin(signal?: AbortSignal): () => void {
    const [request, screen] = [(this.#request = {}), this.#screen];
    const end = () => {
      signal?.removeEventListener("abort", onAbort);
      // `useChat` first has to work through the chunks that it was given.
      setTimeout(() => {
        if (this.#request !== request) return;
        this.#request = this.#shown = undefined;
        this.#sync();
      });
    };
    // `useChat` also aborts when it unmounts or resumes afresh, and neither is the user's Stop.
    const onAbort = () =>
      queueMicrotask(async () => {
        if (this.#request === request && this.#screen === screen) await this.chat.stop();
        end();
      });
    signal?.addEventListener("abort", onAbort);
    return end;
  }

  #sync(): void {
    if (this.#request || !this.#screen) return;
    const { state } = this.chat;
    if (state.messages !== this.#shown) this.#screen.setMessages(toUIMessages((this.#shown = state.messages)));
    if (isBusy(state) && state.status !== "sending") this.#screen.resumeStream();
  }

  /** The answer under way as one step: text is added to it, and any other change writes it again. */
  #stream(end: () => void, signal?: AbortSignal): ReadableStream<UIMessageChunk> {
    let unsubscribe = () => {};
    let [sent, status]: [OnRecordMessage | undefined, string | undefined] = [undefined, undefined];
    const start = (stream: ReadableStreamDefaultController<UIMessageChunk>) => {
      const update = () => {
        const { state } = this.chat;
        const emit = (...chunks: UIMessageChunk[]) => chunks.forEach((chunk) => stream.enqueue(chunk));
        const turn = state.messages.slice(state.messages.findLastIndex(({ role }) => role === "user") + 1);
        // A regeneration that is queued, or that added nothing, leaves an earlier answer last.
        const [answer] = state.status === "queued" || !isBusy(state) ? [] : toUIMessages(turn);
        if (status !== statusText(state)) {
          status = statusText(state);
          emit({ type: "data-status", data: { status: state.status, text: status }, transient: true });
        }
        if (isBusy(state)) {
          if (answer && !sent) emit({ type: "start", messageId: answer.id }, { type: "start-step" });
          if (answer || sent) emit(...changes(sent?.parts ?? [], answer?.parts ?? []));
          sent = answer ?? (sent && { ...sent, parts: [] });
          return;
        }
        const [final] = toUIMessages(turn);
        if (state.error) emit({ type: "error", errorText: state.error.message });
        else if (final) {
          emit({ type: "start", messageId: final.id }, ...(sent ? [] : [{ type: "start-step" } as const]));
          emit({ type: "reset-step" }, ...final.parts.flatMap((part, place) => chunksOf(part, place, true)));
          const finishReason = FINISHES[turn.at(-1)?.stop_reason ?? ""] ?? "stop";
          emit({ type: "finish-step" }, { type: "finish", finishReason, messageMetadata: final.metadata });
        }
        stream.close();
        unsubscribe();
        end();
      };
      if (signal?.aborted) return stream.close();
      unsubscribe = this.chat.subscribe(update);
      update();
    };
    return new ReadableStream({ start, cancel: () => unsubscribe() });
  }
}

/** Stored messages as the SDK has them: all that follows a question is one assistant message. */
export function toUIMessages(messages: Message[]): OnRecordMessage[] {
  const made: OnRecordMessage[] = [];
  for (const message of messages) {
    const role = message.role === "user" ? "user" : "assistant";
    if (role === "user" || made.at(-1)?.role !== "assistant") made.push({ id: message.id, role, parts: [] });
    const into = made.at(-1)!;
    for (const block of message.content) add(into.parts, block);
    if (message.role === "tool") continue;
    const versions = into.metadata?.versions ?? message.versions;
    into.metadata = { messageId: message.id, note: noteOn(message), feedback: message.feedback, versions };
  }
  return made;
}

function add(parts: Part[], block: Block): void {
  if (block.type === "text") {
    parts.push({ type: "text", text: block.text });
    for (const { url, title } of block.citations ?? []) parts.push({ type: "source-url", sourceId: url, url, title });
  } else if (block.type === "tool_use") {
    // `providerExecuted` tells the SDK that the tool is not the browser's to run.
    const call = { type: "dynamic-tool", toolCallId: block.id, toolName: block.name, input: block.input, providerExecuted: true } as const;
    if (block.approval === "required") parts.push({ ...call, state: "approval-requested", approval: { id: block.id } });
    else if (block.approval === "denied") parts.push({ ...call, state: "output-denied", approval: { id: block.id, approved: false } });
    else parts.push({ ...call, state: "input-available" });
  } else if (block.type === "tool_result") {
    const place = parts.findIndex((part) => part.type === "dynamic-tool" && part.toolCallId === block.tool_use_id);
    const call = parts[place] as DynamicToolUIPart | undefined;
    if (!call || call.state === "output-denied") return;
    const outcome = block.is_error ? { state: "output-error", errorText: "The tool failed." } : { state: "output-available", output: block.output };
    parts[place] = { ...call, ...outcome, approval: undefined } as Part;
  } else {
    const { type, media_type, data } = block.source;
    const url = type === "text" ? `data:${media_type},${encodeURIComponent(data)}` : `data:${media_type};base64,${data}`;
    parts.push({ type: "file", mediaType: media_type, url, filename: ("title" in block && block.title) || undefined });
  }
}

function changes(before: Part[], after: Part[]): UIMessageChunk[] {
  const [old, now] = [before.at(-1), after.at(-1)];
  const isSame = (end?: number) => JSON.stringify(before.slice(0, end)) === JSON.stringify(after.slice(0, end));
  if (old?.type === "text" && now?.type === "text" && now.text.startsWith(old.text) && isSame(-1)) {
    const delta = now.text.slice(old.text.length);
    return delta ? [{ type: "text-delta", id: String(after.length - 1), delta }] : [];
  }
  return isSame() ? [] : [{ type: "reset-step" }, ...after.flatMap((part, place) => chunksOf(part, place, place < after.length - 1))];
}

function chunksOf(part: Part, place: number, isWhole: boolean): UIMessageChunk[] {
  const id = String(place);
  if (part.type === "text") {
    const chunks: UIMessageChunk[] = [{ type: "text-start", id }, { type: "text-delta", id, delta: part.text }];
    return isWhole ? [...chunks, { type: "text-end", id }] : chunks;
  }
  if (part.type === "source-url" || part.type === "file") return [part];
  if (part.type !== "dynamic-tool") return [];
  const { toolCallId, toolName, input } = part;
  const chunks: UIMessageChunk[] = [{ type: "tool-input-available", toolCallId, toolName, input, dynamic: true, providerExecuted: true }];
  if (part.state === "approval-requested") chunks.push({ type: "tool-approval-request", toolCallId, approvalId: toolCallId });
  if (part.state === "output-denied") chunks.push({ type: "tool-output-denied", toolCallId });
  if (part.state === "output-error") chunks.push({ type: "tool-output-error", toolCallId, errorText: part.errorText });
  if (part.state === "output-available") chunks.push({ type: "tool-output-available", toolCallId, output: part.output });
  return chunks;
}

async function fileOf({ url, filename, mediaType }: { url: string; filename?: string; mediaType: string }) {
  if (!/^(data|blob):/.test(url)) throw new TypeError("files: give a file's content, not its address.");
  return new File([await (await fetch(url)).blob()], filename ?? "File", { type: mediaType });
}
