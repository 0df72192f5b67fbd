// The page draws a `Chat` of the TypeScript client, which does all the talking to the service.

import { addressOf, linkTo, openChat, takeToken } from "./address.js";
import { $, button, element, setChildren, submitOnEnter } from "./elements.js";
import { attach, Chat, Client, isBusy, statusText, textOf } from "./onrecord.js";
import { clearChats, listChats } from "./sidebar.js";
import { attachment, bubble, editor, ratings, switcher } from "./view.js";

const NO_TOKEN = "This link is not complete. Open the one that you were given, which ends in #token=…";
const DOUBLE_CLICK_MS = 600;

const otherTabs = new BroadcastChannel("onrecord-chat");
const complain = (error) => chat.setError(error);

let token, client, chat, close;
let drawn; // The state that is on the page.
let articles = new WeakMap(); // By message: its element, and what that was drawn for.
let form; // The open editor.

function draw() {
  const { state } = chat;
  const before = drawn ?? {};
  const busy = isBusy(state);
  drawn = state;
  if (state.id && !openChat()) history.pushState(null, "", addressOf(state.id));
  if (state.id !== before.id || state.title !== before.title || (!busy && before.status && isBusy(before))) {
    listChats(client, complain);
  }
  document.title = $("title").textContent = state.title ?? (state.id ? "Chat" : "New chat");
  if ($("draft").value !== state.draft) $("draft").value = state.draft;
  if (state.files !== before.files) $("files").replaceChildren(...state.files.map(attached));
  // A screen reader says these again whenever they are set.
  for (const [id, text] of [["status", statusText(state)], ["problem", state.error?.message ?? ""]]) {
    if ($(id).textContent !== text) $(id).textContent = text;
  }
  $("welcome").hidden = Boolean(state.id) || busy;
  $("name").hidden = !state.messages.length || busy;
  $("messages").ariaBusy = $("send").hidden = busy;
  $("stop").hidden = !busy;
  keepingPlace(() => drawMessages(state, busy));
}

function drawMessages({ messages, editing, status }, busy) {
  const results = new Map(messages.flatMap(({ role, content }) => (role === "tool" ? content : [])).map((r) => [r.tool_use_id, r]));
  if (form?.dataset.id !== editing?.id) {
    form = editing && editor(chat, (id, text) => ask(() => chat.edit(id, text)));
    if (form) form.dataset.id = editing.id;
  }
  const shown = messages.filter(({ role }) => role !== "tool");
  const children = shown.map((message, place) => {
    if (message.id === editing?.id) return form;
    const endsTurn = shown[place + 1]?.role !== "assistant";
    const hasActions = !busy && status !== "tools";
    const key = [hasActions, endsTurn, place === shown.length - 1, results.size].join();
    if (articles.get(message)?.key !== key) {
      const actions = hasActions ? actionsFor(message, endsTurn, place === shown.length - 1) : [];
      articles.set(message, { key, article: bubble(chat, message, results, actions) });
    }
    return articles.get(message).article;
  });
  // An edit whose message another device has switched away from stays in sight.
  setChildren($("messages"), form && shown.length && !children.includes(form) ? [...children, form] : children);
}

function actionsFor(message, endsTurn, isLast) {
  const versions = message.versions && switcher(message.versions, (head) => chat.switchTo(head).then(tellOtherTabs));
  const again = (label) => button(label, () => ask(() => chat.regenerate(message.id)));
  if (message.role !== "user") return [versions, ...(endsTurn ? [again("Regenerate"), ...ratings(chat, message)] : [])];
  const edit = () => {
    chat.setEditing({ id: message.id, text: textOf(message) });
    form.querySelector("textarea").focus();
  };
  // A second editor would take the place of the first, and of what was typed there.
  const open = () => (form ? form.querySelector("textarea").focus() : edit());
  return [versions, button("Edit", open), isLast && again("Try again")];
}

function attached(file) {
  const remove = () => chat.setFiles(chat.state.files.filter((each) => each !== file));
  return element("span", {}, attachment(file), button("×", remove, { ariaLabel: `Remove ${file.title ?? "image"}` }));
}

// Someone who has scrolled up to read is left there. Focus goes to the same button, drawn anew.
function keepingPlace(change) {
  const [box, list, focused] = [$("scroller"), $("messages"), document.activeElement];
  const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 80;
  const place = [...list.children].findIndex((child) => child.contains(focused));
  change();
  if (place >= 0 && !focused.isConnected) {
    const nameOf = (each) => each.ariaLabel ?? each.textContent;
    const buttons = [...(list.children[place]?.querySelectorAll("button") ?? [])];
    (buttons.find((each) => nameOf(each) === nameOf(focused)) ?? buttons[0] ?? $("draft")).focus();
  } else if (isAtEnd) {
    box.scrollTop = box.scrollHeight;
  }
}

const tellOtherTabs = () => otherTabs.postMessage("changed");

async function ask(start) {
  if (isBusy(chat.state)) return;
  // Stop takes the place of Send, where the second half of a double click would land on it.
  $("stop").disabled = true;
  setTimeout(() => ($("stop").disabled = false), DOUBLE_CLICK_MS);
  if (await start()) $("scroller").scrollTop = $("scroller").scrollHeight;
  tellOtherTabs();
}

async function addFiles(files) {
  const into = chat;
  into.setError(null);
  for (const file of files) {
    await attach(file).then((block) => into.setFiles([...into.state.files, block]), into.setError);
  }
}

function start() {
  close?.();
  close = drawn = form = undefined;
  const taken = takeToken();
  if (token !== taken) {
    clearChats();
    token = taken;
    client = token && new Client({ url: new URL(".", location.href).href, token });
  }
  $("menu").ariaExpanded = "false";
  $("messages").replaceChildren();
  $("composer").hidden = $("new").hidden = $("name").hidden = !token;
  if (!token) {
    chat = undefined;
    $("files").replaceChildren();
    $("status").textContent = "";
    document.title = $("title").textContent = "Chat";
    $("problem").textContent = NO_TOKEN;
    return;
  }
  $("new").href = linkTo();
  chat = new Chat(client, openChat());
  close = chat.subscribe(draw);
  draw();
  if (!chat.state.id) $("draft").focus();
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  $("draft").focus();
  if (chat.state.draft.trim() || chat.state.files.length) ask(() => chat.send());
};
$("draft").oninput = () => chat.setDraft($("draft").value);
$("draft").onpaste = ({ clipboardData }) => void (clipboardData.getData("text") || addFiles([...clipboardData.files]));
$("attach").onclick = () => $("picker").click();
$("picker").onchange = () => {
  addFiles([...$("picker").files]);
  $("picker").value = "";
};
$("stop").onclick = ({ detail }) => {
  if (detail < 2) chat.stop();
  $("draft").focus();
};
$("name").onclick = () => chat.writeTitle().then(tellOtherTabs);
$("menu").onclick = () => ($("menu").ariaExpanded = $("menu").ariaExpanded !== "true");
$("scroller").onclick = () => ($("menu").ariaExpanded = "false");
otherTabs.onmessage = () => {
  chat?.refresh();
  if (chat) listChats(client, complain);
};
submitOnEnter($("draft"));
addEventListener("hashchange", start);
addEventListener("pageshow", ({ persisted }) => persisted && start()); // Back can revive an earlier user's page.
start();
