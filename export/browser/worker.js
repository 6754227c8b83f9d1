// Runs the graph off the page's thread, one photo at a time. A call without a file only loads it.

import { decode, thumbnail } from "./decoding.js";
import { download, keep } from "./downloads.js";
import { crop, normalise } from "./pixels.js";

let model, queue = Promise.resolve();

async function load({ downloads, script }) {
  const total = downloads.engine.size + downloads.graph.size;
  let arrived = 0;
  const count = (bytes) => {
    arrived += bytes;
    const [done, all] = [arrived, total].map((size) => Math.round(size / 1e6));
    postMessage([arrived / total, `Getting the model: ${done} of ${all} MB`]);
  };
  try {
    count(0);
    const engine = await download("engine", downloads.engine, count);
    const graph = await download("graph", downloads.graph, count);
    postMessage([1, "Starting the model"]);
    const runtime = await open(script, engine.bytes, graph.bytes);
    await Promise.all([engine, graph].map(keep)); // only now are they known to work
    return runtime;
  } finally {
    postMessage([null]);
  }
}

async function open(script, engine, graph) {
  try {
    const ort = await import(`./${script}`);
    // More threads need response headers that a plain static host does not send.
    Object.assign(ort.env.wasm, { wasmBinary: engine, numThreads: 1 });
    return { ort, session: await ort.InferenceSession.create(graph) };
  } catch (error) {
    throw new Error(`This browser could not start the model (${error.message ?? error}).`);
  }
}

// The same fields as serve_min.model gives.
function inWords(outputs, { classes, threshold, top: most }) {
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
  };
}

async function answer({ about, file }) {
  model ??= await load(about);
  if (!file) return undefined;
  const rules = about.pixels, photo = await decode(file, rules);
  const shape = [1, 3, rules.height, rules.width];
  const pixels = new model.ort.Tensor("float32", normalise(crop(photo, rules), rules), shape);
  return { ...inWords(await model.session.run({ pixels }), about), preview: await thumbnail(photo) };
}

self.onmessage = ({ data, ports: [port] }) => {
  queue = queue.then(() => answer(data)).then(
    (result) => port.postMessage({ answer: result }),
    (error) => port.postMessage({ error: error.message || String(error) }),
  );
};
