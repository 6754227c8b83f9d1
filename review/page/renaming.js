// Renames the class of the open shelf. A name that is in use merges the two.

import { changeClasses, classes } from "./classes.js";
import { askForText, choose } from "./dialog.js";
import { syncSoon } from "./questions.js";
import { saveUndoably } from "./saving.js";
import { post } from "./server.js";
import { openShelf } from "./shelves.js";
import { state } from "./state.js";

export async function rename() {
  const former = state.view.shelf.title;
  const text = await askForText(`Rename “${former}”, or give another class to merge it into`, "Rename", former);
  if (!text || text === former) return;
  const others = classes.filter((name) => name !== former);
  const { kind, label, is_new } = await post("read", { text, classes: others });
  if (kind !== "label") return choose(`“${text}” means that a photo has no class, so it cannot name one.`, []);
  if (!is_new && !(await choose(`Merge “${former}” into “${label}”?`, [["Merge", true]]))) return;

  const before = classes;
  saveUndoably([], () => [{ kind: "rename", former_label: former, label }], () => showClass(former, before));
  showClass(label, is_new ? before.map((name) => (name === former ? label : name)) : others);
}

function showClass(name, allClasses) {
  changeClasses(allClasses);
  openShelf({ title: name, is_class: true });
  syncSoon();
}
