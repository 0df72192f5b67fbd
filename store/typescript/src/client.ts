// Requests, pages and streams. It needs only `fetch`, so it runs in browsers and in Node.

import type { DisplayEvent, ErrorBody, FullEvent, Routes } from "./api.js";

const MAX_RETRY_AFTER_SECONDS = 10;
const READ_TIMEOUT_MS = 60_000;
const SILENCE_MS = 8_000; // A live stream has a comment every second.
const AWAY = "The service cannot be reached. Try again shortly.";

/** A refusal, or a service that could not be reached (status 0). */
export class OnRecordError extends Error {
  override name = "OnRecordError";

  constructor(
    message: string,
    readonly status = 0,
    /** Such as `stale_head`, `budget_exceeded` or `token_expired`. */
    readonly code?: string,
    /** Seconds after which the same request may succeed. */
    readonly retryAfter?: number,
  ) {
    super(message);
  }
}

export const invalidToken = () => new OnRecordError("This session is not valid. Sign in again.", 401, "token_expired");

export interface ClientOptions {
  /** The service's address, without `/v1`. */
  url: string;
  /** A user token or a key. A function is called for the first one, and again after a 401. */
  token: string | (() => string | Promise<string>);
  /** How often a failed request is repeated. Default: 5. */
  maxRetries?: number;
  fetch?: typeof fetch;
}

export interface CallOptions {
  signal?: AbortSignal;
  /** By default each call has a key of its own, which its retries share. */
  idempotencyKey?: string;
  maxRetries?: number;
  /** Called with false before each retry, and with true whenever the service answers. */
  onConnection?: (isConnected: boolean) => void;
}

type Form = "display" | "full";
type Fields = Record<string, unknown>;
type Takes<R extends keyof Routes> = Routes[R]["takes"];
type Arguments<R extends keyof Routes> =
  {} extends Takes<R> ? [fields?: Takes<R>, options?: CallOptions] : [fields: Takes<R>, options?: CallOptions];
type Item<Page> = Page extends { data: Array<infer Each> } ? Each : never;
type Paged = { [R in keyof Routes]: "next_page" extends keyof Routes[R]["full"] ? R : never }[keyof Routes];

/** Answers are typed as a user token gets them. With a key, write `new Client<"full">(…)`. */
export class Client<F extends Form = "display"> {
  #options: ClientOptions;
  #token?: Promise<string>;

  constructor(options: ClientOptions) {
    if (typeof options?.url !== "string") throw new TypeError("url: give the service's address.");
    if (!options.token) throw new TypeError("token: give a user token, a key, or a function that fetches one.");
    this.#options = options;
  }

  /** Call a route. `fields` holds the path's and the query's parameters, and `body`. */
  call<R extends keyof Routes>(route: R, ...[fields, options]: Arguments<R>): Promise<Routes[R][F]> {
    return this.request(route, fields as Fields, options);
  }

  /** `call`, without types, for any route that answers in JSON. */
  async request<Answer = unknown>(route: string, fields: Fields = {}, options: CallOptions = {}): Promise<Answer> {
    const { method, path, body } = prepare(route, fields);
    const key = options.idempotencyKey ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    const headers = method === "GET" ? undefined : { "content-type": "application/json", "idempotency-key": key };
    const maxRetries = options.maxRetries ?? this.#options.maxRetries ?? 5;
    for (let failures = 0; ; failures++) {
      // A write may wait for the model for as long as that takes.
      const signal = method === "GET" ? either(options.signal, AbortSignal.timeout(READ_TIMEOUT_MS)) : options.signal;
      try {
        const answer = await (await this.#send(path, { method, headers, body, signal })).json();
        options.onConnection?.(true);
        return answer;
      } catch (error) {
        await backOff(error, failures, { ...options, maxRetries });
      }
    }
  }

  /** The items of every page of a list. */
  async *list<R extends Paged>(route: R, ...[fields, options]: Arguments<R>): AsyncGenerator<Item<Routes[R][F]>> {
    type Page = { data: Item<Routes[R][F]>[]; next_page: string | null };
    for (let query = fields as Fields; ; ) {
      const { data, next_page } = await this.request<Page>(route, query, options);
      yield* data;
      if (!next_page) return;
      query = { ...query, page: next_page };
    }
  }

  /** A run's events, from its start or from `after`, to `run_end`. A lost connection is resumed. */
  async *follow(
    runId: string,
    options: CallOptions & { after?: string } = {},
  ): AsyncGenerator<(F extends "full" ? FullEvent : DisplayEvent) & { id: string }> {
    let { after } = options;
    for (let failures = 0, hasRenewed = false; ; failures++) {
      const connection = new AbortController();
      const signal = either(options.signal, connection.signal);
      const { path } = prepare("GET /v1/runs/{run_id}/events", { run_id: runId, after });
      try {
        const response = await unlessSilent(this.#send(path, { signal }), READ_TIMEOUT_MS);
        const token = this.#token;
        options.onConnection?.(true);
        for await (const { id, data } of serverEvents(response)) {
          options.signal?.throwIfAborted();
          const event = JSON.parse(data);
          if (event.type === "error") {
            if (event.error.type !== "authentication_error") throw refusal(event.error, 400);
            if (hasRenewed || !this.#forget(token)) throw refusal(event.error, 401);
            hasRenewed = true;
            break;
          }
          [after, failures, hasRenewed] = [id, 0, false];
          yield { ...event, id };
          if (event.type === "run_end") return;
        }
        if (after === "end") return;
        if (!hasRenewed) throw new OnRecordError(AWAY);
      } catch (error) {
        await backOff(error, failures, { ...options, maxRetries: options.maxRetries ?? Infinity });
      } finally {
        connection.abort();
      }
    }
  }

  /** The reply's text so far, after each change. After a `reset` it starts again from "". */
  async *snapshots(runId: string, options?: CallOptions): AsyncGenerator<string> {
    const stored: string[] = [];
    let live = "";
    const shown = () => [...stored, live].filter(Boolean).join("\n\n");
    for await (const event of (this as Client).follow(runId, options)) {
      if (event.type === "content_block_delta" && event.delta.type === "text_delta") {
        live += event.delta.text;
        yield shown();
      } else if (event.type === "reset") {
        live = "";
        yield shown();
      } else if (event.type === "message_stored") {
        stored.push(live);
        live = "";
      } else if (event.type === "run_end" && event.run.error) {
        throw new OnRecordError(event.run.error.message, 502, event.run.error.type);
      }
    }
  }

  async #send(path: string, init: RequestInit, hasRenewed = false): Promise<Response> {
    const { url, token: source, fetch: send = fetch } = this.#options;
    const token = (this.#token ??= (async () => (typeof source === "string" ? source : source()))());
    const secret = await token.catch((cause) => {
      this.#forget(token);
      throw Object.assign(new OnRecordError("You could not be signed in.", 401, "token_unavailable"), { cause });
    });
    if (!/^[!-~]+$/.test(secret ?? "")) {
      this.#forget(token);
      throw invalidToken();
    }
    const headers = { ...init.headers, authorization: `Bearer ${secret}` };
    const response = await send(url.replace(/\/$/, "") + path, { ...init, headers });
    if (response.ok) return response;
    const answer = await response.json().catch(() => null); // A proxy's errors are not JSON.
    if (response.status === 401 && !hasRenewed && this.#forget(token)) return this.#send(path, init, true);
    throw refusal(answer?.error, response.status, response.headers.get("retry-after"));
  }

  /** Have the next request fetch a token, unless another has already. False if it is fixed. */
  #forget(token?: Promise<string>): boolean {
    if (this.#token === token) this.#token = undefined;
    return typeof this.#options.token !== "string";
  }
}

function prepare(route: string, { body, ...fields }: Fields) {
  const [method, template] = route.split(" ");
  if (!template?.startsWith("/")) throw new TypeError(`route: write it as "GET /v1/…", not "${route}".`);
  const path = template.replace(/{(\w+)}/g, (_, name) => {
    const value = String(fields[name] ?? "");
    if (/^\.{0,2}$/.test(value)) throw new TypeError(`${name}: give an id.`);
    delete fields[name];
    return encodeURIComponent(value);
  });
  const given = Object.entries(fields).filter(([, value]) => value != null);
  const query = String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
  return { method, path: query ? `${path}?${query}` : path, body: JSON.stringify(body) };
}

function refusal(error: ErrorBody | undefined, status: number, retryAfter?: string | null) {
  const fallback = status === 413 ? "That is too large to send." : AWAY;
  const code = error?.details?.error_code ?? error?.type;
  return new OnRecordError(error?.message ?? fallback, status, code, Number(retryAfter) || undefined);
}

/** Wait before the next attempt, or throw if there is to be none. */
async function backOff(cause: unknown, failures: number, options: CallOptions & { maxRetries: number }) {
  options.signal?.throwIfAborted();
  const error = cause instanceof OnRecordError ? cause : Object.assign(new OnRecordError(AWAY), { cause });
  const isAway = error.status === 0 || error.status >= 502;
  const isBrief = error.status === 429 && (error.retryAfter ?? Infinity) <= MAX_RETRY_AFTER_SECONDS;
  if (!(isAway || isBrief) || failures >= options.maxRetries) throw error;
  if (isAway) options.onConnection?.(false);
  const backoff = Math.min(250 * 2 ** failures, 5000) * (0.5 + Math.random() / 2);
  await sleep(isBrief ? error.retryAfter! * 1000 : backoff, options.signal);
}

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      signal?.aborted ? reject(signal.reason) : resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}

const either = (first: AbortSignal | undefined, second: AbortSignal) =>
  first ? AbortSignal.any([first, second]) : second;

/** A connection that has died without closing says nothing, for ever. */
function unlessSilent<T>(pending: Promise<T>, ms: number): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new OnRecordError(AWAY)), ms);
    pending.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

// EventSource cannot send a token, so the stream is parsed here.
async function* serverEvents(response: Response) {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await unlessSilent(reader.read(), SILENCE_MS);
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop()!;
    for (const block of blocks) {
      const lines = block.split("\n");
      const field = (name: string) => lines.filter((l) => l.startsWith(name)).map((l) => l.slice(name.length));
      const data = field("data: ").join("\n");
      if (data) yield { id: field("id: ")[0], data };
    }
  }
}
