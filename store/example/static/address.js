// Who is signed in, and which chat is open. A link brings both in its fragment, which no server is sent.

const KEY = "onrecord:token";
const fragment = () => new URLSearchParams(location.hash.slice(1));

let token;

export const openChat = () => fragment().get("chat");

export const addressOf = (chat) => `#${new URLSearchParams(chat ? { chat } : {})}`;

// A link carries the token, so that it also opens in a new tab.
export const linkTo = (chat) => `#${new URLSearchParams({ token, ...(chat && { chat }) })}`;

// The tab's token: the last that a link brought. Left in the address, Back would bring it to the tab's next user.
export function takeToken() {
  const given = fragment().get("token");
  if (given !== null) history.replaceState(null, "", addressOf(openChat()));
  try {
    if (given !== null) {
      sessionStorage.removeItem(KEY); // The earlier one goes even if the storage is full.
      sessionStorage.setItem(KEY, given);
    }
    token = sessionStorage.getItem(KEY) ?? token;
  } catch {
    token = given ?? token; // Without storage, it lasts until a reload.
  }
  return token;
}
