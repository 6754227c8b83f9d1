// Which photos get the next label.

import { isOpen } from "./photos.js";
import { draw, state } from "./state.js";

let anchor = 0; // where a run starts

const inView = (place) => Math.max(0, Math.min(place, state.view.photos.length - 1));

function select(photos, place) {
  state.selected = new Set(photos);
  state.cursor = place;
  draw();
}

export function moveTo(place) {
  anchor = inView(place);
  const waitsForATap = state.byTouch && !state.isLarge;
  select(waitsForATap ? [] : state.view.photos.slice(anchor, anchor + 1), anchor);
}

export function show(view, place = view.photos.findIndex(isOpen)) {
  state.view = view;
  moveTo(place);
}

// A run passes over photos that have an answer, so that its exceptions can be labelled first.
export function selectRun(end, start = anchor) {
  const [first, last] = [inView(start), inView(end)].sort((a, b) => a - b);
  const run = state.view.photos.slice(first, last + 1);
  anchor = inView(start);
  select(run.some(isOpen) ? run.filter(isOpen) : run, inView(end));
}

export function toggle(place) {
  const selected = new Set(state.selected);
  if (!selected.delete(state.view.photos[place])) selected.add(state.view.photos[place]);
  anchor = place;
  select(selected, place);
}

// Nobody can label a photo that they do not see.
export const photosToLabel = () => [...state.selected].filter((photo) => photo.picture === "shown");
