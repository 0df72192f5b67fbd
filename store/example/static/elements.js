// Making elements. What anyone wrote only ever becomes a text node.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(2)) if (child) made.append(child);
  return made;
}

export const button = (label, onclick, properties) =>
  element("button", { type: "button", onclick, ...properties }, label);

export function submitOnEnter(textarea) {
  textarea.onkeydown = (event) => {
    // While Korean, Chinese or Japanese is being composed, Enter only confirms the characters.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  };
}

// Children that stay are not touched, so they keep their focus and their selection.
export function setChildren(parent, children) {
  const staying = new Set(children);
  for (const old of [...parent.children]) if (!staying.has(old)) old.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
