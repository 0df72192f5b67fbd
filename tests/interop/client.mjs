// Run by test_typescript.py, in a project that has installed the client.

import assert from "node:assert/strict";
import { Chat, Client, isBusy } from "onrecord";

const { ONRECORD_URL: url, ONRECORD_API_KEY: key } = process.env;
const server = new Client({ url, token: key });
const settings = { model: "claude-sonnet-5-5", max_tokens: 999 };
let [minted, losesAnswer] = [0, true];
const client = new Client({
  url,
  token: async () => (minted++, (await server.call("POST /v1/tokens", { body: { user: "ann", settings } })).token),
  fetch: async (...request) => {
    const response = await fetch(...request);
    if (losesAnswer) throw ((losesAnswer = false), new TypeError("fetch failed"));
    return response;
  },
});

// A write whose answer is lost takes effect once, and a list reads every page.
for (const title of "abc") await client.call("POST /v1/conversations", { body: { title } });
const chats = [];
for await (const chat of client.list("GET /v1/conversations", { limit: 2 })) chats.push(chat);
assert.deepEqual(chats.map((chat) => chat.title), ["c", "b", "a"]);

// The token ends in mid-stream, and the attempt is then cut and made again.
const body = { messages: [{ role: "user", content: "Refund?" }], background: true };
const run = await client.call("POST /v1/conversations/{conversation_id}/runs", { conversation_id: chats[0].id, body });
const texts = [];
for await (const text of client.snapshots(run.id)) {
  if (texts.push(text) === 1) await server.call("DELETE /v1/tokens", { user: "ann" });
}
assert.match(texts[0], /^Approved/);
assert.ok(texts.includes(""));
assert.equal(texts.at(-1), "Sorry, that is declined.");
assert.equal(minted, 2);

const events = [];
for await (const event of client.follow(run.id)) events.push(event);
const rest = [];
for await (const event of client.follow(run.id, { after: events[1].id })) rest.push(event);
assert.deepEqual(rest, events.slice(2));

await assert.rejects(client.call("GET /v1/runs/{run_id}", { run_id: ".." }), /run_id: give an id/);
await assert.rejects(client.follow(undefined, { maxRetries: 1 }).next(), /run_id: give an id/);
await assert.rejects(client.request("GET /v1/keys"), { name: "OnRecordError", status: 403 });
await assert.rejects(new Client({ url, token: "wrong" }).call("GET /v1/conversations"), { status: 401 });

// A long history is read whole, and then only from its end.
const messages = Array.from({ length: 60 }, (_, n) => ({ role: n % 2 ? "assistant" : "user", content: `m${n}` }));
const long = await server.call("POST /v1/conversations", { body: { user: "ann", settings, messages } });
const chat = new Chat(client, long.id);
const close = chat.subscribe(() => {});
assert.ok(await chat.send("One more"));
while (isBusy(chat.state)) await new Promise((done) => setTimeout(done, 10));
close();
assert.deepEqual(chat.state.messages.slice(0, 61).map((m) => m.content[0].text), [...messages.map((m) => m.content), "One more"]);
assert.equal(chat.state.messages.length, 62);

// The replies of one run are paragraphs.
const paused = await client.call("POST /v1/conversations/{conversation_id}/runs", { conversation_id: chats[1].id, body });
let whole;
for await (whole of client.snapshots(paused.id));
assert.equal(whole, "Looking.\n\nFound it.");
