// A plain turn, a streamed turn and a tool loop. Prints the three answers as JSON.
import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";

const [baseURL, apiKey, model] = process.argv.slice(2);
const client = new Anthropic({ baseURL, apiKey, maxRetries: 0 });
const settings = { model, max_tokens: 1024 };
const textOf = (message) => message.content.map((block) => block.text ?? "").join("");

const messages = [{ role: "user", content: "The first question." }];
const plain = await client.messages.create({ ...settings, messages });
messages.push({ role: "assistant", content: plain.content }, { role: "user", content: "Two?" });
const streamed = await client.messages.stream({ ...settings, messages }).finalMessage();
messages.push({ role: "assistant", content: streamed.content }, { role: "user", content: "Look." });

const lookup = betaTool({
  name: "lookup",
  description: "Look up.",
  inputSchema: { type: "object", properties: { word: { type: "string" } } },
  run: ({ word }) => `found ${word}`,
});
const looped = await client.beta.messages.toolRunner({ ...settings, messages, tools: [lookup] });
console.log(JSON.stringify([plain, streamed, looped].map(textOf)));
