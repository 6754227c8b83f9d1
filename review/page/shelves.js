// Browsing the photos that have a label: a shelf for each class, a page at a time.

import { byId, element, fill } from "./dom.js";
import { loadPhoto } from "./photos.js";
import { unansweredDigests } from "./questions.js";
import { allSaved } from "./saving.js";
import { show } from "./selection.js";
import { post } from "./server.js";
import { onDraw, state } from "./state.js";

const PAGE_SIZE = 48;

// If none is named, or that shelf is gone, the first one opens.
export async function openShelf({ title, is_class } = {}) {
  const waiting = { photos: [], shelf: { title, is_class, headings: state.view.shelf?.headings ?? [] } };
  show(waiting);
  await allSaved();
  const { shelves, place, photos } = await post("shelves", { title, is_class });
  if (state.view !== waiting) return;
  // A second look is blind only if the label that it is about has not just been shown.
  const asked = unansweredDigests();
  const entries = photos.filter((photo) => !asked.has(photo.digest));
  showPage({ ...shelves[place], headings: shelves, place, entries }, 0);
}

function showPage(shelf, start) {
  const wanted = byId("find").value.trim().toLowerCase();
  const found = shelf.entries.filter((entry) => entry.path.toLowerCase().includes(wanted));
  // A photo is loaded once, so that it keeps its answer while pages are turned.
  const photos = found.slice(start, start + PAGE_SIZE).map((entry) => entry.photo ??= loadPhoto(entry));
  show({ photos, shelf, start, total: found.length }, 0);
}

export function turnPage(by) {
  const { shelf, start, total } = state.view;
  const next = start + by * PAGE_SIZE;
  if (shelf && next >= 0 && next < total) showPage(shelf, next);
}

function note({ entries, count, is_class }) {
  const asked = count - entries?.length;
  const order = is_class ? "The likeliest mistakes come first." : "";
  return asked ? `${order} Not shown: ${asked} that you are about to be asked about.` : order;
}

byId("shelf").onchange = () => {
  openShelf(state.view.shelf.headings[byId("shelf").selectedIndex]);
  byId("photos").focus();
};
byId("find").oninput = () => state.view.shelf.entries && showPage(state.view.shelf, 0);
byId("page-back").onclick = () => turnPage(-1);
byId("page-on").onclick = () => turnPage(1);

let drawnShelf = null;

onDraw(() => {
  const { shelf, photos, start = 0, total = 0 } = state.view;
  byId("shelf-bar").hidden = !shelf?.headings.length;
  if (!shelf) return;
  fill(byId("shelf"), shelf.headings, () =>
    shelf.headings.map(({ title, count }) => element("option", {}, `${title} (${count.toLocaleString()})`)));
  if (shelf !== drawnShelf && shelf.entries) byId("shelf").selectedIndex = shelf.place;
  drawnShelf = shelf;
  byId("rename").hidden = !state.about.can_rename_classes;
  byId("rename").disabled = !shelf.is_class;
  byId("pager").hidden = total <= PAGE_SIZE;
  byId("page-range").textContent = `${start + 1}–${start + photos.length} of ${total.toLocaleString()}`;
  byId("page-back").disabled = start === 0;
  byId("page-on").disabled = start + PAGE_SIZE >= total;
  byId("shelf-note").textContent = note(shelf);
});
