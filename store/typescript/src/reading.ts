// Reading a conversation as it stands: its branch, its versions and its newest run.

import type { Branching, DisplayConversation, DisplayMessage, DisplayRun } from "./api.js";
import type { CallOptions, Client } from "./client.js";
import type { Block, Message } from "./state.js";

const NEWEST = 10; // Always read afresh, since an approval changes a message that is stored.
const MESSAGES = "GET /v1/conversations/{conversation_id}/messages";

export interface Reading {
  conversation: DisplayConversation;
  /** The active run, or else the newest. */
  run: DisplayRun | null;
  messages: Message[];
  /** What the user sent to a run that ended without leaving it in the transcript. */
  unsent: Block[];
}

/** `known` is an earlier reading's messages, which are not fetched again. */
export async function read(client: Client, id: string, known: Message[], options: CallOptions): Promise<Reading> {
  const where = { conversation_id: id };
  const get = () => client.call("GET /v1/conversations/{conversation_id}", where, options);
  const runOf = ({ active_run, last_run }: DisplayConversation) => active_run ?? last_run;
  let conversation = await get();
  const run_id = runOf(conversation);
  const run = run_id ? await client.call("GET /v1/runs/{run_id}", { run_id }, options) : null;
  // The run may have moved the head since the first read.
  if (conversation.active_run) conversation = await get();
  if (runOf(conversation) !== run_id) return read(client, id, known, options);

  const { head } = conversation;
  const branches = { ...where, head: head ?? "root" };
  const [stored, forks] = await Promise.all([
    head ? branch(client, id, head, known, options) : [],
    all(client.list("GET /v1/conversations/{conversation_id}/branches", branches, options)),
  ]);
  // A message that has not changed stays the same object, so a screen need not draw it again.
  const messages = withVersions(stored, forks).map((message, place) =>
    message === known[place] || JSON.stringify(message) === JSON.stringify(known[place]) ? known[place] : message,
  );
  if (!run || stored.some((message) => message.run_id === run.id)) return { conversation, run, messages, unsent: [] };

  if (!run.ended_at) {
    const waiting = run.waiting_input.map((input, n) => ({ ...input, id: `${run.id}/${n}`, pending: true }));
    return { conversation, run, messages: [...messages, ...waiting], unsent: [] };
  }
  let inputs: Pick<Message, "role" | "content">[] = run.waiting_input;
  if (run.error && run.input_message_ids.length && isLatest(run, conversation)) {
    const aside = { ...where, head: run.input_message_ids.at(-1), order: "desc", limit: run.input_message_ids.length } as const;
    inputs = (await client.call(MESSAGES, aside, options)).data.reverse();
  }
  const unsent = inputs.filter(({ role }) => role === "user").flatMap(({ content }) => content);
  return { conversation, run, messages, unsent };
}

/** Whether the head has stayed where it was when this run ended. */
export const isLatest = (run: DisplayRun, { updated_at }: DisplayConversation): boolean =>
  Date.parse(run.ended_at ?? "") >= Date.parse(updated_at);

async function branch(client: Client, id: string, head: string, known: Message[], options: CallOptions) {
  const places = new Map(known.map((message, place) => [message.pending ? "" : message.id, place]));
  const query = { conversation_id: id, head, order: "desc", limit: known.length ? 3 * NEWEST : 1000 } as const;
  const found: DisplayMessage[] = [];
  for await (const message of client.list(MESSAGES, query, options)) {
    const place = found.length < NEWEST ? undefined : places.get(message.id);
    if (place !== undefined) return [...known.slice(0, place + 1), ...found.reverse()];
    found.push(message);
  }
  return found.reverse();
}

/** A version may begin with a message that is not shown, so each goes to the next one that is. */
function withVersions(messages: Message[], forks: Branching[]): Message[] {
  const marked = messages.map((message) => (message.versions ? { ...message, versions: undefined } : message));
  const places = new Map(messages.map((message, place) => [message.id, place]));
  for (const { parent_id, children, current } of forks) {
    if (!current) continue;
    const place = places.get(current) ?? Math.min((places.get(parent_id ?? "") ?? -1) + 1, messages.length - 1);
    if (place < 0 || (!places.has(current) && parent_id && !places.has(parent_id))) continue;
    const versions = { index: children.findIndex(({ id }) => id === current), heads: children.map((c) => c.leaf_id) };
    marked[place] = { ...marked[place], versions };
  }
  return marked;
}

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}
