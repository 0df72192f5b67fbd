// Run by test_typescript.py: the AI SDK's own chat object on the transport, without a browser.

import assert from "node:assert/strict";
import { Chat as SdkChat } from "@ai-sdk/react";
import { lastAssistantMessageIsCompleteWithApprovalResponses as sendAutomaticallyWhen } from "ai";
import { Chat, Client } from "onrecord";
import { OnRecordTransport } from "onrecord/ai";

const client = new Client({ url: process.env.ONRECORD_URL, token: process.env.ONRECORD_API_KEY });
const textOf = (message) => message?.parts.map((part) => part.text ?? "").join("");
const until = async (check) => {
  while (!check()) await new Promise((done) => setTimeout(done, 5));
};

function mount(id) {
  const transport = new OnRecordTransport(new Chat(client, id));
  const [statuses, finishes] = [[], []];
  const onData = ({ data }) => statuses.push(data.status);
  const ui = new SdkChat({ transport, sendAutomaticallyWhen, onData, onFinish: (end) => finishes.push(end) });
  const disconnect = transport.connect({ setMessages: (all) => (ui.messages = all), resumeStream: ui.resumeStream });
  return { ui, chat: transport.chat, statuses, finishes, unmount: () => (ui.stop(), disconnect()) };
}

// The chunks alone, before the stored messages replace them, give the retried answer once.
const first = mount();
const file = { type: "file", filename: "a.csv", mediaType: "text/csv", url: "data:text/csv,a%2Cb" };
await first.ui.sendMessage({ text: "Refund?", files: [file] });
assert.equal(textOf(first.finishes[0].message), "Sorry, that is");
assert.equal(first.finishes[0].finishReason, "length");
assert.ok(first.statuses.includes("writing"));
await until(() => first.ui.messages[0].id.startsWith("msg_"));
assert.deepEqual(first.ui.messages[0].parts[0], file);

// Unmounting is not Stop: the next screen gets the whole answer.
first.ui.sendMessage({ text: "More" });
await until(() => textOf(first.ui.messages[3]));
first.unmount();
const { ui, finishes, unmount } = mount(first.chat.state.id);
await until(() => finishes.length);
assert.equal(textOf(finishes[0].message), "word ".repeat(60));

await ui.sendMessage({ text: "Do it" });
const { state, approval } = ui.messages.at(-1).parts.find((part) => part.type === "dynamic-tool");
assert.equal(state, "approval-requested");
await ui.addToolApprovalResponse({ id: approval.id, approved: false });
await until(() => textOf(ui.messages.at(-1)) === "Not refunded." && ui.status === "ready");
assert.equal(ui.messages.length, 6);
assert.equal(ui.error, undefined);
unmount();
