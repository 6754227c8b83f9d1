// One photo at a time. Keys and buttons work as they do in the grid, and a swipe steps through.

import { byId, element } from "./dom.js";
import { caption } from "./photos.js";
import { moveTo } from "./selection.js";
import { onDraw, state } from "./state.js";

const SWIPE_PIXELS = 50;
const frame = byId("large-picture");
let pictures = new Map(); // by photo: the one on show, and the next
let swipeStart = 0;

export function setLarge(isLarge) {
  state.isLarge = isLarge;
  moveTo(state.cursor);
}

const step = (by) => moveTo(state.cursor + by);

// The thumbnail stands in until the large picture has come.
function largePicture(photo) {
  const picture = element("img", { src: `photo/${photo.digest}`, alt: "", draggable: false });
  const standIn = element("canvas", { width: photo.thumbnail.naturalWidth, height: photo.thumbnail.naturalHeight });
  standIn.getContext("2d").drawImage(photo.thumbnail, 0, 0);
  picture.onload = () => standIn.replaceWith(picture);
  return element("div", {}, standIn);
}

byId("enlarge").onclick = () => setLarge(!state.isLarge);
byId("step-back").onclick = () => step(-1);
byId("step-on").onclick = () => step(1);
frame.onpointerdown = (event) => { swipeStart = event.clientX; };
frame.onpointerup = (event) => {
  const distance = swipeStart - event.clientX;
  if (Math.abs(distance) > SWIPE_PIXELS) step(Math.sign(distance));
};

onDraw(() => {
  const { view, cursor } = state;
  const photo = state.isLarge ? view.photos[cursor] : undefined;
  document.body.classList.toggle("large", Boolean(photo));
  byId("large").hidden = !photo;
  byId("enlarge").ariaPressed = state.isLarge;
  if (!photo) return;
  const wanted = view.photos.slice(cursor, cursor + 2).filter((one) => one.picture === "shown");
  pictures = new Map(wanted.map((one) => [one, pictures.get(one) ?? largePicture(one)]));
  if (frame.firstChild !== pictures.get(photo)) frame.replaceChildren(pictures.get(photo) ?? "");
  const parts = [`${cursor + 1} of ${view.photos.length}`, view.shelf && photo.path, caption(photo)];
  byId("large-caption").textContent = parts.filter(Boolean).join(" · ");
  byId("step-back").disabled = cursor === 0;
  byId("step-on").disabled = cursor === view.photos.length - 1;
});
