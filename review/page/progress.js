// The verdict, the figures and the next command; and what is said where there are no photos.

import { byId, element, fill } from "./dom.js";
import { isOpen } from "./photos.js";
import { nextScreenful, status, whyNone } from "./questions.js";
import { openShelf } from "./shelves.js";
import { onDraw, state } from "./state.js";

const BROWSE = { action: "Browse the labels", onclick: () => openShelf() };

// Each word is a box, or a line could break between the dashes of an option.
const commandWords = (command) => command.split(/( )/).map((part) => (part === " " ? part : element("span", {}, part)));

function progress({ can_stop, figures, notes, next_command }) {
  const heading = can_stop ? "Next" : "When you are done";
  const command = element("div", { id: "next" }, heading, element("code", {}, ...commandWords(next_command)));
  const cards = figures.map(({ title, value, detail }) =>
    element("div", { className: "figure" }, title, element("strong", {}, value), element("small", {}, detail)));
  return [...(next_command ? [command] : []), ...cards, ...notes.map((note) => element("p", {}, note))];
}

function notice() {
  const { photos, shelf } = state.view;
  if (photos.length) {
    if (photos.some(isOpen) || !photos.some((photo) => photo.picture === "unreadable")) return null;
    const text = "These photos cannot be read. If they were moved, put them back and reload.";
    return shelf ? { text } : { text, action: "Try the next photos", onclick: nextScreenful };
  }
  if (shelf) {
    if (!shelf.entries) return { text: "Sorting the photos…" };
    return { text: shelf.headings.length ? "No photos here." : "No photo has a label yet." };
  }
  if (whyNone === "fetching") return { text: "Choosing photos…" };
  if (whyNone === "extracting") return { text: "Waiting for more photos to be extracted…" };
  if (whyNone === "elsewhere") return { text: "The last photos are open in another tab.", ...BROWSE };
  return { text: "Nothing is left to ask.", command: status.next_command, ...BROWSE };
}

onDraw(() => {
  const said = notice();
  byId("notice").hidden = !said;
  if (said) {
    const [text, command, button] = byId("notice").children;
    text.textContent = said.text;
    fill(command, said.command, () => (said.command ? commandWords(said.command) : []));
    Object.assign(button, { textContent: said.action ?? "", onclick: said.onclick });
  }
  if (!status) return;
  document.body.classList.toggle("can-stop", status.can_stop);
  fill(byId("verdict"), status.verdict, () => [status.verdict]);
  fill(byId("progress"), status, () => progress(status));
});
