// The photos side by side, and selecting them by mouse or finger.

import { byId, element } from "./dom.js";
import { setLarge } from "./large.js";
import { caption } from "./photos.js";
import { moveTo, selectRun, toggle } from "./selection.js";
import { onDraw, state } from "./state.js";

const grid = byId("photos");
let drawnPhotos = null;
let drawnCursor = null;
let press = null; // where a drag began, and whether it has left that photo

export const columnCount = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;

function placeAt({ clientX, clientY }) {
  return [...grid.children].indexOf(document.elementFromPoint(clientX, clientY)?.closest("figure"));
}

// A question's path is not shown, since a folder's name can give the label away.
function tile(photo, place) {
  const title = state.view.shelf ? photo.path : "";
  const properties = { id: `photo-${place}`, role: "option", title };
  photo.thumbnail.alt = title || `Photo ${place + 1}`;
  return element("figure", properties, photo.thumbnail, element("figcaption"));
}

grid.onpointerdown = (event) => {
  const byTouch = event.pointerType === "touch";
  if (byTouch && !state.byTouch) state.selected = new Set();
  state.byTouch = byTouch;
  press = event.button === 0 && placeAt(event) >= 0 ? { place: placeAt(event), isDrag: false } : null;
};

grid.onpointermove = (event) => {
  if (!press || !event.buttons) return;
  const place = placeAt(event);
  press.isDrag ||= place >= 0 && place !== press.place;
  if (press.isDrag && place >= 0) selectRun(place, press.place);
};

addEventListener("pointerup", (event) => {
  if (press && !press.isDrag) {
    if (event.shiftKey) selectRun(press.place);
    else if (event.ctrlKey || event.metaKey || state.byTouch) toggle(press.place);
    else moveTo(press.place);
  }
  press = null;
});

grid.onpointercancel = () => { press = null; }; // the finger is scrolling
grid.ondblclick = () => setLarge(true);

onDraw(() => {
  const { photos } = state.view;
  if (photos !== drawnPhotos) {
    grid.replaceChildren(...photos.map(tile));
    scrollTo(0, 0); // on a phone, to the verdict
  }
  photos.forEach((photo, place) => {
    const figure = grid.children[place];
    figure.ariaSelected = state.selected.has(photo);
    figure.dataset.picture = photo.picture;
    figure.dataset.answer = photo.answer?.kind ?? "";
    figure.classList.toggle("saved", Boolean(photo.answer) && !photo.unsaved);
    figure.lastChild.textContent = caption(photo);
  });
  grid.setAttribute("aria-activedescendant", `photo-${state.cursor}`);
  if (photos !== drawnPhotos || state.cursor !== drawnCursor) {
    grid.children[state.cursor]?.scrollIntoView({ block: "nearest" });
  }
  drawnPhotos = photos;
  drawnCursor = state.cursor;
});
