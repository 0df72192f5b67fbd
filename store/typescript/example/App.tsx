// A small chat on `useChat`. Its own server has one route, /token, which answers with a user token.

import { useChat } from "@ai-sdk/react";
import { Chat, Client, isBusy, statusText } from "onrecord";
import { type OnRecordMessage, OnRecordTransport } from "onrecord/ai";
import { StrictMode, useEffect, useState, useSyncExternalStore } from "react";
import { createRoot } from "react-dom/client";

const client = new Client({
  url: location.origin, // Where OnRecord is.
  token: async () => (await fetch("/token")).text(), // Called again when the token expires.
});

function useStoredChat(id: string | null) {
  const [chat] = useState(() => new Chat(client, id)); // With no id, a new conversation.
  const [transport] = useState(() => new OnRecordTransport(chat));
  const ui = useChat<OnRecordMessage>({ transport });
  useEffect(() => transport.connect(ui), [transport]); // History and resuming.
  const state = useSyncExternalStore(chat.subscribe, () => chat.state);
  return { ...ui, chat, state };
}

function Conversation({ id }: { id: string | null }) {
  const { messages, sendMessage, regenerate, stop, chat, state } = useStoredChat(id);
  const { draft, editing, error } = state;
  const busy = isBusy(state);
  useEffect(() => void (state.id && history.replaceState(null, "", `#chat=${state.id}`)), [state.id]);

  const show = ({ id, role, parts, metadata }: OnRecordMessage) => {
    const text = parts.map((part) => (part.type === "text" ? part.text : "")).join("");
    const { index = 0, heads = [] } = metadata?.versions ?? {};
    return (
      <article key={id} className={role}>
        {text && <p className="text">{text}</p>}
        {parts.map((part) => part.type === "dynamic-tool" && (
          <p key={part.toolCallId} className="tool">
            {part.toolName}: {part.state}
            {part.state === "approval-requested" && <>
              <button onClick={() => chat.approve(part.toolCallId, true)}>Approve</button>
              <button onClick={() => chat.approve(part.toolCallId, false)}>Deny</button>
            </>}
          </p>
        ))}
        <i>{metadata?.note}</i>
        {!busy && <>
          {heads[index - 1] && <button onClick={() => chat.switchTo(heads[index - 1])}>Previous version</button>}
          {heads[index + 1] && <button onClick={() => chat.switchTo(heads[index + 1])}>Next version</button>}
          {role === "user"
            ? <button onClick={() => chat.setEditing({ id, text })}>Edit</button>
            : <button onClick={() => regenerate({ messageId: id })}>Regenerate</button>}
        </>}
      </article>
    );
  };

  return (
    <main>
      {messages.map(show)}
      {editing && <p>
        <textarea aria-label="Edit message" value={editing.text} onChange={(e) => chat.setEditing({ ...editing, text: e.target.value })} />
        <button disabled={busy} onClick={() => sendMessage({ text: editing.text, messageId: editing.id })}>Save</button>
        <button onClick={() => chat.setEditing(null)}>Cancel</button>
      </p>}
      <p role="status">{statusText(state)}</p>
      <p role="alert">{error?.message}</p>
      <textarea aria-label="Message" value={draft} onChange={(e) => chat.setDraft(e.target.value)} />
      <button disabled={busy || !draft.trim()} onClick={() => sendMessage({ text: draft })}>Send</button>
      <button disabled={!busy} onClick={stop}>Stop</button>
    </main>
  );
}

const root = createRoot(document.getElementById("root")!);
let visits = 0;
onhashchange = start;
start();

function start() {
  const id = new URLSearchParams(location.hash.slice(1)).get("chat");
  root.render(<StrictMode><Conversation key={visits++} id={id} /></StrictMode>);
}
