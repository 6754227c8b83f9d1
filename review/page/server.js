// Requests to the server. Each is repeated until it succeeds, so the tab outlives a restart.

import { byId } from "./dom.js";
import { draw, onDraw, state } from "./state.js";

const RETRY_MILLISECONDS = 1000;
const NOT_RUNNING = "lastlayer cannot be reached. If it has stopped, start it again, and this page goes on.";

const tab = crypto.getRandomValues(new Uint32Array(4)).join("-");
const problems = new Map(); // by route

export const cannotSave = () => problems.has("save");

function send(route, message, options) {
  const headers = state.about.store ? { "Lastlayer-Store": state.about.store } : {};
  return fetch(route, { method: "POST", headers, body: JSON.stringify({ tab, ...message }), ...options });
}

export async function post(route, message = {}) {
  for (;;) {
    try {
      const response = await send(route, message);
      const reply = await response.json();
      if (response.ok) {
        if (problems.delete(route)) draw();
        return reply;
      }
      problems.set(route, reply.error);
    } catch {
      problems.set(route, NOT_RUNNING);
    }
    draw();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}

addEventListener("pagehide", () => send("leave", {}, { keepalive: true }).catch(() => {}));

onDraw(() => {
  const [anyProblem = ""] = problems.values();
  byId("problem").hidden = !problems.size;
  byId("problem").textContent = cannotSave()
    ? `Not saved yet, so keep this tab open. It is trying again: ${problems.get("save")}`
    : anyProblem;
});
