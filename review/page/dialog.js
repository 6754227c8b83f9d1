// A question that must be answered before anything else.

import { byId, element } from "./dom.js";

const dialog = byId("dialog");
const box = dialog.querySelector("input");

// choices: [words on a button, value] pairs; Enter takes the first. Resolves to undefined on Cancel.
export function choose(question, choices, text = null) {
  const buttons = [...choices, ["Cancel"]].map(([words], place) => element("button", { value: place }, words));
  dialog.querySelector("h2").textContent = question;
  dialog.querySelector("div").replaceChildren(...buttons);
  Object.assign(box, { hidden: text === null, value: text ?? "" });
  return new Promise((resolve) => {
    // The close event would come too late: the next key may be pressed before it.
    const finish = (event) => {
      event.preventDefault();
      dialog.close();
      byId("photos").focus({ preventScroll: true });
      resolve(choices[event.submitter?.value]?.[1]);
    };
    Object.assign(dialog, { onsubmit: finish, oncancel: finish });
    dialog.showModal();
    if (!box.hidden) box.select();
  });
}

export async function askForText(question, action, text) {
  return (await choose(question, [[action, true]], text)) ? box.value.trim() : "";
}
