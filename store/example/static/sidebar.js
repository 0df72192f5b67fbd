// The list of chats.

import { linkTo, openChat } from "./address.js";
import { $, button, element } from "./elements.js";

const PAGE = 50;

let listing = new AbortController();

// An answer that is on its way for the previous user must not be shown either.
export function clearChats() {
  listing.abort();
  $("chats").replaceChildren();
}

export async function listChats(client, complain, count = Math.max(PAGE, $("chats").querySelectorAll("a").length)) {
  listing.abort();
  const { signal } = (listing = new AbortController());
  const rows = [];
  try {
    for await (const chat of client.list("GET /v1/conversations", { limit: Math.min(count + 1, 1000) }, { signal })) {
      if (rows.length === count) {
        rows.push(button("Show more", () => listChats(client, complain, count + PAGE)));
        break;
      }
      rows.push(row(client, chat, complain));
    }
  } catch (error) {
    if (error.status !== 401) return; // The open chat says that the service is away.
  }
  const isSame = rows.length === $("chats").children.length && rows.every((each, n) => each.isEqualNode($("chats").children[n]));
  if (!signal.aborted && !isSame) $("chats").replaceChildren(...rows);
}

function row(client, { id, title }, complain) {
  const name = title ?? "Untitled";
  const isOpen = id === openChat();
  const remove = async () => {
    if (!confirm(`Remove “${name}” from your chats?`)) return;
    await client.call("DELETE /v1/conversations/{conversation_id}", { conversation_id: id });
    if (isOpen) location.hash = linkTo();
    else await listChats(client, complain);
  };
  return element(
    "div",
    {},
    element("a", { href: linkTo(id), dir: "auto", ariaCurrent: isOpen ? "page" : null }, name),
    button("×", () => remove().catch(complain), { ariaLabel: `Remove ${name}` }),
  );
}
