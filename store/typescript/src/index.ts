export type * from "./api.js";
export { attach } from "./attachments.js";
export { Chat } from "./chat.js";
export { Client, OnRecordError } from "./client.js";
export type { CallOptions, ClientOptions } from "./client.js";
export { isBusy, noteOn, statusText, textOf } from "./state.js";
export type { Block, ChatState, Message, Status, Versions } from "./state.js";
