// Small helpers for making and finding elements.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const filledFrom = new WeakMap();

// Only new data replaces the children, so that a redraw spoils no click or selection in progress.
export function fill(parent, data, makeChildren) {
  const text = JSON.stringify(data);
  if (filledFrom.get(parent) === text) return;
  filledFrom.set(parent, text);
  parent.replaceChildren(...makeChildren());
  parent.scrollTop = 0;
}
