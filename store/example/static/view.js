// A message, its buttons and its editor.

import { button, element, submitOnEnter } from "./elements.js";
import { link, markdown } from "./markdown.js";
import { noteOn, textOf } from "./onrecord.js";

// `results` has each tool call's result by its id.
export function bubble(chat, message, results, actions) {
  const isUser = message.role === "user";
  const of = (...types) => message.content.filter(({ type }) => types.includes(type));
  const text = textOf(message);
  const cited = new Map(of("text").flatMap(({ citations = [] }) => citations.map((each) => [each.url, each.title])));
  const note = noteOn(message);
  return element(
    "article",
    { className: message.role, ariaLabel: isUser ? "You" : "Assistant" },
    of("image", "document").map(attachment),
    text && element("div", { className: "text", dir: "auto" }, isUser ? text : markdown(text)),
    cited.size && element("div", { className: "sources" }, [...cited].map(([url, title]) => link(url, title || url))),
    of("tool_use").map((call) => tool(chat, call, results.get(call.id))),
    note && element("p", { className: "note" }, note),
    element("div", { className: "actions" }, actions),
  );
}

export function attachment({ type, source, title }) {
  if (type !== "image") return element("span", { className: "file" }, title ?? "Document");
  return element("img", { alt: "Attached image", src: `data:${source.media_type};base64,${source.data}` });
}

function tool(chat, { id, name, input, approval }, result) {
  const isAsking = approval === "required" && !result;
  const outcome = isAsking ? "needs your approval" : result ? (result.is_error ? "failed" : "done") : (approval ?? "called");
  const shown = (value) => element("pre", {}, typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const summary = element("summary", {}, `${name}: ${approval === "denied" ? approval : outcome}`);
  const choices = [
    button("Approve", () => chat.approve(id, true), { className: "primary" }),
    button("Deny", () => chat.approve(id, false)),
  ];
  return element(
    "div",
    { className: "tool" },
    element("details", { open: isAsking }, summary, shown(input), result?.output && shown(result.output)),
    isAsking && element("div", { className: "choices" }, choices),
  );
}

// "2 / 3" between arrows. The arrow at an end stays focusable, so a keyboard user keeps their place.
export function switcher({ index, heads }, choose) {
  const arrow = (sign, ariaLabel, head) =>
    button(sign, () => head && choose(head), { ariaLabel, ariaDisabled: String(!head) });
  return element(
    "span",
    { className: "switcher" },
    arrow("‹", "Previous version", heads[index - 1]),
    `${index + 1} / ${heads.length}`,
    arrow("›", "Next version", heads[index + 1]),
  );
}

export function ratings(chat, { id, feedback }) {
  return Object.entries({ up: "Good", down: "Bad" }).map(([rating, label]) => {
    const isChosen = feedback?.rating === rating;
    return button(label, () => chat.rate(id, isChosen ? null : rating), { ariaLabel: `${label} answer`, ariaPressed: String(isChosen) });
  });
}

export function editor(chat, save) {
  const { id, text } = chat.state.editing;
  const oninput = () => chat.setEditing({ id, text: draft.value });
  const draft = element("textarea", { value: text, ariaLabel: "Edit message", dir: "auto", oninput });
  const onsubmit = (event) => {
    event.preventDefault();
    save(id, draft.value);
  };
  submitOnEnter(draft);
  const buttons = [button("Cancel", () => chat.setEditing(null)), element("button", { className: "primary" }, "Save")];
  return element("form", { className: "editor", onsubmit }, draft, element("div", { className: "choices" }, buttons));
}
