// Screenfuls of questions: the one on show, and the next, which is fetched ahead.

import { localChanges, setClasses } from "./classes.js";
import { isOpen, loadPhoto } from "./photos.js";
import { allSaved } from "./saving.js";
import { show } from "./selection.js";
import { post } from "./server.js";
import { draw, state } from "./state.js";

const SCREENFULS_TO_HOLD = 2;
const SYNC_MILLISECONDS = 2000;
const IDLE_MILLISECONDS = 180_000; // after this long without input, others may have the photos

export let status = null;
// Why there is no screenful: "fetching", "extracting", "elsewhere" if other tabs have the rest, or "finished".
export let whyNone = "fetching";

let screenfuls = [];
const unreadable = new Set(); // kept from being asked again
let lastInput = Date.now();
let isSyncDue = false;
let wake = () => {};

const heldPhotos = () => screenfuls.flatMap((screenful) => screenful.photos);
const isIdle = () => Date.now() - lastInput > IDLE_MILLISECONDS;

export const unansweredDigests = () => new Set(heldPhotos().filter(isOpen).map((photo) => photo.digest));

export function showQuestions() {
  show(screenfuls[0] ?? { photos: [] });
}

// After browsing, the answers on this screenful may be out of date, so only the rest are shown.
export function returnToQuestions() {
  screenfuls = screenfuls.map(({ photos }) => ({ photos: photos.filter((photo) => !photo.answer) }));
  screenfuls = screenfuls.filter(({ photos }) => photos.length);
  showQuestions();
  syncSoon();
}

export function nextScreenful() {
  for (const photo of screenfuls.shift()?.photos ?? []) {
    if (photo.picture === "unreadable") unreadable.add(photo.digest);
  }
  whyNone = "fetching";
  showQuestions();
  syncSoon();
}

// Undo has opened a question again, perhaps on a screenful that was finished.
export function bringBack(screenful) {
  screenfuls = screenfuls.filter((other) => other !== screenful);
  forget(new Set(screenful.photos.map((photo) => photo.digest)));
  screenfuls.unshift(screenful);
  syncSoon();
}

function forget(digests) {
  for (const screenful of screenfuls) {
    screenful.photos = screenful.photos.filter((photo) => photo.answer || !digests.has(photo.digest));
  }
  screenfuls = screenfuls.filter(({ photos }) => photos.some((photo) => !photo.answer));
}

function reasonForNone(moreToCome, othersAreWorking) {
  if (moreToCome) return "extracting";
  return othersAreWorking ? "elsewhere" : "finished";
}

// Tells the server which photos this tab holds, and gets the verdict and any more photos.
async function sync() {
  const holding = isIdle() ? [] : [...heldPhotos().map((photo) => photo.digest), ...unreadable];
  const wants_more = !isIdle() && screenfuls.length < SCREENFULS_TO_HOLD;
  const hadNone = !screenfuls.length;
  const classChanges = localChanges;
  await allSaved(); // a photo that is let go of before its answer is stored would be asked again
  const { batch, lost, others_are_working } = await post("deal", { holding, wants_more });

  if (classChanges === localChanges) setClasses(batch.classes);
  status = batch.status;
  const losesShownPhoto = state.view.photos.some((photo) => !photo.answer && lost.includes(photo.digest));
  if (lost.length) forget(new Set(lost));
  const held = new Set(heldPhotos().map((photo) => photo.digest));
  const fresh = batch.questions.filter((question) => !held.has(question.digest));
  if (fresh.length) screenfuls.push({ photos: fresh.map(loadPhoto) });
  else if (hadNone && wants_more) whyNone = reasonForNone(batch.more_to_come, others_are_working);
  if (fresh.length && screenfuls.length < SCREENFULS_TO_HOLD) syncSoon();

  const hasChanged = losesShownPhoto || (screenfuls.length && state.view !== screenfuls[0]);
  if (hasChanged && !state.view.shelf) showQuestions();
  else draw();
}

export function syncSoon() {
  isSyncDue = true;
  wake();
}

// Resolves after the first reply, and goes on for as long as the tab is open.
export async function startSyncing() {
  await sync();
  keepSyncing();
}

async function keepSyncing() {
  for (;;) {
    if (!isSyncDue) {
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, SYNC_MILLISECONDS);
      });
    }
    isSyncDue = false;
    if (!document.hidden) await sync();
  }
}

for (const type of ["keydown", "pointerdown", "pointermove", "visibilitychange"]) {
  document.addEventListener(type, () => {
    if (isIdle() || type === "visibilitychange") syncSoon();
    lastInput = Date.now();
  });
}
