// Gives the selected photos an answer, and moves on.

import { changeClasses, classes } from "./classes.js";
import { isOpen } from "./photos.js";
import { bringBack, nextScreenful } from "./questions.js";
import { saveUndoably, undoing } from "./saving.js";
import { moveTo, photosToLabel, show } from "./selection.js";
import { cannotSave } from "./server.js";
import { state } from "./state.js";

export const canAnswer = () => photosToLabel().length > 0 && !cannotSave();

// kind: "label", "skip", "no_class" or "drop".
export function answer(kind, label = "") {
  const { view } = state;
  if (!canAnswer() || (view.shelf && kind === "skip")) return;
  const photos = photosToLabel();
  if (kind === "label" && !classes.includes(label)) changeClasses([...classes, label]);
  const isAsItWas = view.shelf?.is_class && kind === "label" && label === view.shelf.title;
  if (!isAsItWas) replaceAnswers(view, photos, { kind, label });
  else if (photos.some((photo) => photo.answer)) replaceAnswers(view, photos, null);
  moveOn(view, Math.max(...photos.map((photo) => view.photos.indexOf(photo))));
}

// An earlier answer is taken back in the same save, or it would count as one more look.
function replaceAnswers(view, photos, answer) {
  const before = photos.map((photo) => photo.answer);
  const saw_answer = Boolean(view.shelf);
  const records = answer ? photos.map(({ digest, path, chosen }) => ({ ...answer, digest, path, chosen, saw_answer })) : [];
  const makeRecords = async () => {
    const earlierIds = await Promise.all(before.filter(Boolean).map((earlier) => earlier.id));
    return [...records, ...earlierIds.map(undoing)];
  };
  const ids = saveUndoably(photos, makeRecords, () => {
    photos.forEach((photo, place) => { photo.answer = before[place]; });
    if (!view.shelf) bringBack(view);
    show(view, view.photos.indexOf(photos[0]));
  });
  photos.forEach((photo, place) => {
    photo.answer = answer && { ...answer, id: ids.then((all) => all[place]) };
  });
}

function moveOn(view, last) {
  const later = view.photos.findIndex((photo, place) => place > last && isOpen(photo));
  if (later >= 0) moveTo(later);
  else if (view.shelf) moveTo(last);
  else if (view.photos.some(isOpen)) show(view);
  else nextScreenful();
}
