// What a chat screen shows, and the words for it.

import type { DisplayMessage } from "./api.js";
import type { OnRecordError } from "./client.js";

export type Block = DisplayMessage["content"][number];

/** "2 of 3". `heads` has the last message of each version, for `Chat.switchTo`. */
export interface Versions {
  index: number;
  heads: string[];
}

export interface Message extends Pick<DisplayMessage, "id" | "role" | "content">, Partial<Omit<DisplayMessage, "id" | "role" | "content">> {
  /** Not stored yet: it waits for its run, or is still being written. */
  pending?: boolean;
  versions?: Versions;
}

const STATUS_TEXTS = {
  idle: "",
  loading: "Loading…",
  sending: "Sending…",
  queued: "Waiting for its turn…",
  thinking: "Thinking…",
  writing: "",
  stalled: "The answer has paused. Waiting for it to go on…",
  compacting: "Compacting: summarising the earlier messages…",
  retrying: "The model did not answer. Trying again…",
  tools: "Using a tool…",
  approval: "Waiting for your approval.",
};

export type Status = keyof typeof STATUS_TEXTS;

export interface ChatState {
  /** Null until a new chat's first message is accepted. */
  id: string | null;
  title: string | null;
  messages: Message[];
  status: Status;
  isConnected: boolean;
  /** While `retrying`: the seconds until the next attempt. */
  retryIn: number;
  /** Why the last action was refused, or the newest run failed. Fit to show to the user. */
  error: OnRecordError | null;
  draft: string;
  files: Block[];
  /** A message that is being edited, with its new text. */
  editing: { id: string; text: string } | null;
}

/** Whether an answer is under way, so that there is something to stop and nothing can be sent. */
export const isBusy = ({ status }: ChatState): boolean => !["idle", "loading", "tools", "approval"].includes(status);

export function statusText({ status, isConnected, retryIn }: ChatState): string {
  if (!isConnected) return "Connection lost. Reconnecting…";
  if (status !== "retrying" || !retryIn) return STATUS_TEXTS[status];
  return `The model did not answer. Trying again in ${retryIn < 120 ? `${retryIn} s` : `${Math.round(retryIn / 60)} min`}…`;
}

const NOTES: Record<string, string> = {
  cancelled: "Stopped",
  max_tokens: "Cut off at the length limit",
  model_context_window_exceeded: "Cut off: this conversation is too long",
  server_timeout: "Cut off at the time limit",
  refusal: "The assistant declined to answer this",
};

/** Why a reply is not a whole answer, or "" if it is. */
export const noteOn = (message: Pick<Message, "stop_reason">): string => NOTES[message.stop_reason ?? ""] ?? "";

export const textOf = ({ content }: { content: Block[] }): string =>
  content.map((block) => (block.type === "text" ? block.text : "")).join("");

export const filesOf = ({ content }: { content: Block[] }): Block[] =>
  content.filter((block) => block.type === "image" || block.type === "document");
