// Starts the page, and switches between labelling and browsing.

import { recallKeys } from "./classes.js";
import { byId } from "./dom.js";
import "./keys.js";
import "./progress.js";
import { returnToQuestions, startSyncing, whyNone } from "./questions.js";
import { rename } from "./renaming.js";
import { undo } from "./saving.js";
import { post } from "./server.js";
import { openShelf } from "./shelves.js";
import { draw, onDraw, state } from "./state.js";

byId("to-questions").onclick = () => state.view.shelf && returnToQuestions();
byId("to-shelves").onclick = () => openShelf(state.view.shelf);
byId("rename").onclick = rename;
byId("undo").onclick = undo;

// A button that was clicked does not keep the focus, or Space would press it again.
document.addEventListener("click", (event) => {
  const isByPointer = event.detail > 0;
  if (isByPointer && event.target.closest("button") && !byId("dialog").open) {
    byId("photos").focus({ preventScroll: true });
  }
});

onDraw(() => {
  byId("to-questions").ariaPressed = !state.view.shelf;
  byId("to-shelves").ariaPressed = Boolean(state.view.shelf);
});

draw();
state.about = await post("about");
recallKeys();
await startSyncing();
if (whyNone === "finished") openShelf();
byId("photos").focus({ preventScroll: true });
