// What is on the screen. Whatever changes it calls draw().

export const state = {
  about: {},
  // A screenful of questions, or a page of a `shelf`. Each photo has:
  //   picture: "loading", "shown" or "unreadable"
  //   answer: what this tab said about it, as { kind, label, id }, or null
  //   unsaved: how many changes to it the store has yet to confirm
  view: { photos: [] },
  selected: new Set(),
  cursor: 0,
  isLarge: false,
  // A tap adds to the selection, so by touch nothing is selected that the person did not tap.
  byTouch: matchMedia("(pointer: coarse)").matches,
};

const drawers = [];

export function onDraw(drawer) {
  drawers.push(drawer);
}

export function draw() {
  for (const drawer of drawers) drawer();
}
