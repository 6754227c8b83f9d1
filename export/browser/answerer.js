// Answers from a worker on the visitor's device. page.js describes these exports.

export const privacy = "The model runs on your device, and your photo never leaves it.";
// Without HEIC in the list, an iPhone hands over a JPEG.
export const accept = "image/jpeg,image/png,image/webp,image/avif,image/gif,image/bmp";

let about, onLoading, worker, preview;
const waiting = new Set();

// ONNX Runtime cannot start twice in one worker, so another try or another model gets a new one.
function stopWorker(reason) {
  worker?.terminate();
  worker = null;
  onLoading(null);
  for (const fail of waiting) fail(reason);
}

function startWorker() {
  worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  worker.onmessage = ({ data }) => (data.error ? stopWorker(data.error) : onLoading(...data.progress));
  worker.onerror = () => stopWorker("This browser could not run the model, or a script is missing.");
}

function call(file) {
  if (!worker) startWorker();
  const { port1, port2 } = new MessageChannel();
  let fail;
  return new Promise((resolve, reject) => {
    waiting.add(fail = (reason) => reject(new Error(reason)));
    port1.onmessage = ({ data }) => (data.error ? fail(data.error) : resolve(data.answer));
    worker.postMessage({ about, file }, [port2]);
  }).finally(() => {
    waiting.delete(fail);
    port1.close();
  });
}

export function prepare(facts, onProgress) {
  [about, onLoading] = [facts, onProgress];
  stopWorker("The model has just been replaced. Choose the photo again.");
  return call();
}

export async function answer(file) {
  const result = await call(file);
  URL.revokeObjectURL(preview);
  preview = URL.createObjectURL(result.preview);
  return { ...result, preview };
}
