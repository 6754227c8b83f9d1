// The keyboard.

import { answer } from "./answers.js";
import { keyedClasses } from "./classes.js";
import { byId } from "./dom.js";
import { columnCount } from "./grid.js";
import { setLarge } from "./large.js";
import { giveFirstMatch, nameBox, stopTyping } from "./palette.js";
import { undo } from "./saving.js";
import { moveTo, selectRun } from "./selection.js";
import { turnPage } from "./shelves.js";
import { state } from "./state.js";

const PLAIN_KEYS = {
  "-": () => answer("no_class"),
  "?": () => answer("skip"),
  Delete: () => answer("drop"),
  " ": () => setLarge(!state.isLarge),
  Escape: () => setLarge(false),
  Enter: () => nameBox.focus(), // for a name that starts with a digit or a sign
  PageUp: () => turnPage(-1),
  PageDown: () => turnPage(1),
};

function destination(key) {
  const { cursor, isLarge, view } = state;
  const row = isLarge ? 1 : columnCount();
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row, Home: -cursor, End: view.photos.length };
  return key in steps ? cursor + steps[key] : null;
}

function whileTyping({ key, shiftKey, ctrlKey, metaKey }) {
  if (key === "Escape") return stopTyping;
  if (key === "Tab" && !shiftKey && nameBox.value) return giveFirstMatch;
  if (key === "z" && (ctrlKey || metaKey) && !nameBox.value) return undo;
  return null;
}

function shortcut({ key, code, target, shiftKey, ctrlKey, metaKey, altKey }) {
  if (altKey || (target.matches("button") && [" ", "Enter"].includes(key))) return null;
  if (ctrlKey || metaKey) {
    if (key === "a" && !state.isLarge) return () => selectRun(state.view.photos.length, 0);
    return key === "z" ? undo : null;
  }
  // Shift may still be down from selecting a run.
  const digit = shiftKey && code.startsWith("Digit") ? code.at(-1) : key;
  const [name] = keyedClasses().find(([, classKey]) => classKey === digit) ?? [];
  return name ? () => answer("label", name) : PLAIN_KEYS[key];
}

document.onkeydown = (event) => {
  const { key, target } = event;
  if (event.repeat && key === "Enter") return event.preventDefault(); // held down, it would confirm a new class
  if (event.isComposing || byId("dialog").open || target.matches("#find, #shelf")) return;
  const isTyping = target === nameBox;
  const isCommand = event.ctrlKey || event.metaKey;
  if (!isTyping) state.byTouch = false;
  const place = isTyping || isCommand || event.altKey ? null : destination(key);
  const action = isTyping ? whileTyping(event) : shortcut(event);
  if (place !== null) {
    event.preventDefault();
    if (event.shiftKey && !state.isLarge) selectRun(place);
    else moveTo(place);
  } else if (action) {
    event.preventDefault();
    if (!event.repeat) action(); // a key that is held down must not label photos unseen
  } else if (/^\S$/u.test(key) && !isCommand) {
    nameBox.focus();
  }
};
