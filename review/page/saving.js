// Sends records to the label store, one save after another, and takes this tab's own back.

import { byId } from "./dom.js";
import { cannotSave, post } from "./server.js";
import { draw, onDraw, state } from "./state.js";

const history = [];
let outbox = Promise.resolve();
let begun = 0;
let finished = 0;

export const allSaved = () => outbox;
export const undoing = (id) => ({ kind: "undo", undoes: id });

// Records are made when their turn comes, since they may need the ids of an earlier save.
function save(photos, makeRecords) {
  const number = ++begun;
  for (const photo of photos) photo.unsaved += 1;
  outbox = outbox.then(async () => {
    const { ids } = await post("save", { number, records: await makeRecords() });
    finished = number;
    for (const photo of photos) photo.unsaved -= 1;
    draw();
    return ids;
  });
  return outbox;
}

// Resolves to the records' ids. revert: puts the page back as it was, should this be undone.
export function saveUndoably(photos, makeRecords, revert) {
  const ids = save(photos, makeRecords);
  history.push({ photos, ids, revert });
  return ids;
}

export function undo() {
  if (!history.length || cannotSave()) return;
  const { photos, ids, revert } = history.pop();
  save(photos, async () => (await ids).map(undoing));
  revert();
}

addEventListener("beforeunload", (event) => {
  if (finished < begun) event.preventDefault();
});

onDraw(() => {
  byId("undo").disabled = !history.length || cannotSave();
  byId("saving").hidden = !begun;
  byId("saving").textContent = finished < begun ? "Saving…" : "All saved";
  byId("saving").title = `in ${state.about.file}`;
});
