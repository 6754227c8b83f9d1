// The buttons that give an answer, and the box in which a class is typed.

import { answer, canAnswer } from "./answers.js";
import { classes, keyedClasses } from "./classes.js";
import { choose } from "./dialog.js";
import { byId, element, fill } from "./dom.js";
import { post } from "./server.js";
import { draw, onDraw, state } from "./state.js";

const MOST_BUTTONS = 60;
export const nameBox = byId("name");

const plain = (name) => name.toLowerCase().replace(/[-_\s]+/g, " ").trim();

// The classes that contain what is typed: an exact match, then those that start with it.
function matches() {
  const typed = plain(nameBox.value);
  const rank = (name) => (plain(name) === typed ? -1 : plain(name).indexOf(typed));
  return classes.filter((name) => plain(name).includes(typed)).sort((a, b) => rank(a) - rank(b));
}

export function stopTyping() {
  nameBox.value = "";
  byId("photos").focus({ preventScroll: true });
  draw();
}

function giveClass(name) {
  stopTyping();
  answer("label", name);
}

export function giveFirstMatch() {
  const [name] = matches();
  if (name) giveClass(name);
}

async function giveTyped(event) {
  event.preventDefault();
  const text = nameBox.value.trim();
  if (!text || !canAnswer() || nameBox.readOnly) return;
  const exact = classes.find((name) => name.toLowerCase() === text.toLowerCase());
  if (exact) return giveClass(exact);
  const { selected } = state;
  nameBox.readOnly = true;
  const meaning = await post("read", { text, classes });
  nameBox.readOnly = false;
  const label = meaning.is_new ? await confirmNew(meaning.label, meaning.nearly ?? matches()[0]) : meaning.label;
  stopTyping();
  if (label !== undefined && selected === state.selected) answer(meaning.kind, label);
}

function confirmNew(name, nearest) {
  const instead = nearest ? [[`Use “${nearest}”`, nearest]] : [];
  if (!state.about.takes_new_classes) return choose(`“${name}” is not one of the classes.`, instead);
  return choose(`Add the new class “${name}”?`, [[`Add “${name}”`, name], ...instead]);
}

function classButtons() {
  if (nameBox.value.trim()) return matches().map((name, place) => [name, place ? "" : "Tab"]);
  const keyed = new Map(keyedClasses());
  return [...keyed, ...classes.filter((name) => !keyed.has(name)).map((name) => [name, ""])];
}

nameBox.oninput = draw;
byId("naming").onsubmit = giveTyped;
byId("none").onclick = () => answer("no_class");
byId("skip").onclick = () => answer("skip");
byId("drop").onclick = () => answer("drop");

onDraw(() => {
  const buttons = classButtons().slice(0, MOST_BUTTONS);
  fill(byId("classes"), buttons, () => buttons.map(([name, key]) => {
    const properties = { onclick: () => giveClass(name), title: name, tabIndex: -1 };
    return element("button", properties, element("kbd", {}, key), element("span", {}, name));
  }));
  for (const button of [...byId("classes").children, byId("none"), byId("drop")]) button.disabled = !canAnswer();
  byId("skip").disabled = !canAnswer() || Boolean(state.view.shelf);
  const count = state.selected.size;
  const wanted = classes.length ? "a class" : "the first class";
  nameBox.placeholder = count > 1 ? `Type ${wanted} for ${count} photos` : `Type ${wanted}`;
});
