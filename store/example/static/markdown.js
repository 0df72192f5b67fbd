// Markdown as elements. No HTML is ever parsed, no image is loaded, and links go only to the web
// or to mail, so a reply can neither run a script nor send anything out by itself.

import { element } from "./elements.js";

const MAX_DEPTH = 8;
const FENCE = /^ {0,3}(`{3,}|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])( *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})([-*+]|\d{1,9}[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
// Each span has a longest length, so that unclosed marks cannot make the search quadratic.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
    /!?\[(?<label>[^[\]\n]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})\)/,
    /(?<address>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)'"*_])/,
    /\*\*(?<strong>\S.{0,999}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,999}?)~~/,
    /(?<![\w*])\*(?<em>[^\s*](?:[^*\n]{0,999}[^\s*])?)\*/,
    /\b_(?<underscored>[^\s_][^_\n]{0,999})_\b/,
  ]
    .map((each) => each.source)
    .join("|"),
  "g",
);

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);

export function link(address, ...label) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return element("span", {}, ...label);
  return element("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, ...label);
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [element("p", {}, lines.join("\n"))];
  const made = [];
  let at = 0;
  const takeWhile = (belongs) => {
    const from = at;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(from, at);
  };
  const startsTable = () => lines[at].includes("|") && TABLE_RULE.test(lines[at + 1] ?? "");
  while (at < lines.length) {
    const line = lines[at];
    let found;
    if (!line.trim()) {
      at++;
    } else if ((found = FENCE.exec(line))) {
      at++;
      const code = takeWhile((each) => !each.trimStart().startsWith(found[1]));
      made.push(element("pre", { tabIndex: 0 }, element("code", {}, code.join("\n"))));
      at++;
    } else if ((found = HEADING.exec(line))) {
      made.push(element(`h${Math.min(found[1].length + 1, 6)}`, {}, inline(found[2])));
      at++;
    } else if (RULE.test(line)) {
      made.push(element("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""));
      made.push(element("blockquote", {}, blocks(quoted, depth + 1)));
    } else if ((found = ITEM.exec(line))) {
      const [{ length: width }, { length: indent }, mark] = found;
      at++;
      const rest = takeWhile((each) => !each.trim() || each.search(/\S/) > indent + 1);
      const inner = [line.slice(width), ...rest.map((each) => each.slice(Math.min(width, Math.max(0, each.search(/\S/)))))];
      const tag = /\d/.test(mark) ? "ol" : "ul";
      if (made.at(-1)?.localName !== tag) made.push(element(tag, tag === "ol" && { start: parseInt(mark) }));
      made.at(-1).append(element("li", {}, blocks(inner, depth + 1)));
    } else if (startsTable()) {
      at += 2;
      const rows = takeWhile((each) => each.includes("|")).map((each) => row("td", each));
      made.push(element("table", {}, row("th", line), rows));
    } else {
      at++;
      const opensBlock = (each) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(each));
      const rest = takeWhile((each) => each.trim() && !opensBlock(each) && !startsTable());
      made.push(element("p", { dir: "auto" }, inline([line, ...rest].join("\n"))));
    }
  }
  return made;
}

function row(tag, line) {
  const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  return element("tr", {}, cells.map((cell) => element(tag, {}, inline(cell.trim()))));
}

function inline(text) {
  const made = [];
  let at = 0;
  for (const { 0: whole, index, groups } of text.matchAll(INLINE)) {
    made.push(text.slice(at, index), span(groups));
    at = index + whole.length;
  }
  return [...made, text.slice(at)];
}

function span({ escaped, code, label, target, address, strong, del, em, underscored }) {
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (target) return link(target, label ? inline(label) : target);
  if (address) return link(address, address);
  return element(strong ? "strong" : del ? "del" : "em", {}, inline(strong ?? del ?? em ?? underscored));
}
