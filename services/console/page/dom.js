// Builds elements. Strings only ever become text nodes, so names and messages stay text.

export const byId = (id) => document.getElementById(id);

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, { style, ...attributes }, children) {
  Object.assign(element.style, style);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

// Replaces a container's content if it differs, and keeps the keyboard on the same gang.
export function show(container, ...children) {
  const next = fill(container.cloneNode(false), {}, children);
  if (next.isEqualNode(container)) return;
  const focused = container.contains(document.activeElement) && document.activeElement.dataset.gang;
  container.replaceChildren(...next.childNodes);
  if (focused) {
    const buttons = [...container.querySelectorAll("[data-gang]")];
    const same = buttons.find((button) => button.dataset.gang === focused);
    (same ?? buttons[0])?.focus({ preventScroll: true });
  }
}
