// Runs the graph off the page's thread, one photo at a time. A call without a file only loads it.
// Each call is answered on its own port. The loading reports to the worker's: {progress} or {error}.

import { decode, thumbnail } from "./decoding.js";
import { download, forgetAllBut } from "./downloads.js";
import { VisitorError } from "./errors.js";
import { crop, normalise } from "./pixels.js";

let model, queue;

async function load({ downloads: { engine, graph }, script }) {
  const total = [...engine, ...graph].reduce((sum, { size }) => sum + size, 0);
  let arrived = 0;
  const count = (bytes) => {
    arrived += bytes;
    const [done, all] = [arrived, total].map((size) => Math.round(size / 1e6));
    postMessage({ progress: [arrived / total, `Getting the model: ${done} of ${all} MB`] });
  };
  count(0);
  await forgetAllBut([...engine, ...graph]);
  const wasmBinary = await download(engine, count), weights = await download(graph, count);
  postMessage({ progress: [1, "Starting the model"] });
  const ort = await import(`./${script}`);
  // More threads need response headers that a plain static host does not send.
  Object.assign(ort.env.wasm, { wasmBinary, numThreads: 1 });
  model = { ort, session: await ort.InferenceSession.create(weights) };
  postMessage({ progress: [null] });
}

// The same fields as serve_min.model gives.
function fields(outputs, { classes, threshold, top: most, model: id }) {
  const p = outputs.probabilities.data, accepted = Boolean(outputs.accepted.data[0]);
  const order = [...p.keys()].sort((a, b) => p[b] - p[a]);
  const top = order.slice(0, most).map((n) => ({ label: classes[n], probability: p[n] }));
  return {
    decision: outputs.automatic.data[0] ? "answer" : accepted ? "review" : "refuse",
    accepted,
    label: accepted ? top[0].label : null,
    confidence: accepted ? top[0].probability : null,
    top,
    prediction_set: order.filter((n) => accepted && outputs.in_set.data[n]).map((n) => classes[n]),
    gate: { score: outputs.gate_score.data[0], threshold },
    model: id,
  };
}

async function answer({ about, file }) {
  if (!file) return undefined;
  const rules = about.pixels, photo = await decode(file, rules);
  const shape = [1, 3, rules.height, rules.width];
  const pixels = new model.ort.Tensor("float32", normalise(crop(photo, rules), rules), shape);
  return { ...fields(await model.session.run({ pixels }), about), preview: await thumbnail(photo) };
}

function inWords(error, otherwise) {
  if (error instanceof VisitorError) return error.message;
  console.error(error);
  return otherwise;
}

self.onmessage = ({ data, ports: [port] }) => {
  queue ??= load(data.about).catch((error) => postMessage({
    error: inWords(error, "This browser could not start the model. Choose a photo to try again."),
  }));
  queue = queue.then(async () => model && port.postMessage({ answer: await answer(data) })).catch(
    (error) => port.postMessage({ error: inWords(error, "This browser could not read that photo.") }));
};
