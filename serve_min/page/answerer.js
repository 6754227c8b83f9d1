// Answers from the server that sent the page. page.js describes these exports.

const SILENCE_SECONDS = 30;

export const privacy = "Your photo is sent to this server, answered in memory and not kept.";
export const accept = "image/*,.heic,.heif,.tif,.tiff,.pgm,.ppm";
export async function prepare() {}

// Not fetch, which cannot tell a slow upload from a server that hangs.
export function answer(file, onProgress, signal) {
  const request = new XMLHttpRequest();
  let timer;
  return new Promise((resolve, reject) => {
    const fail = (reason) => reject(new Error(reason));
    const keepWaiting = () => {
      clearTimeout(timer);
      timer = setTimeout(() => {
        fail(`The server did not answer within ${SILENCE_SECONDS} seconds. Try again.`);
        request.abort();
      }, 1000 * SILENCE_SECONDS);
    };
    request.open("POST", "predict");
    request.responseType = "json";
    request.setRequestHeader("Lastlayer-Preview", "1");
    request.upload.onprogress = ({ loaded, total }) => {
      if (signal.aborted) return;
      keepWaiting();
      onProgress(loaded < total ? loaded / total : null, "Sending the photo");
    };
    signal.onabort = () => request.abort();
    request.onabort = () => fail("Another photo was chosen.");
    request.onerror = () => fail("The server could not be reached.");
    request.onload = () => (request.response?.gate ? resolve(request.response) : fail(cause(request)));
    keepWaiting();
    request.send(file);
  }).finally(() => clearTimeout(timer));
}

// What is not our JSON comes from something in between.
function cause({ response, status, statusText }) {
  if (typeof response?.error === "string") {
    return `The server says: ${response.error.replace(/ \(the decoder says: .*/s, "")}.`;
  }
  const code = `HTTP ${status} ${statusText}`.trim();
  if (status === 413) return `The photo is too large for a proxy in front of the model (${code}).`;
  if (status >= 502 && status <= 504) return `The model is not answering its proxy (${code}).`;
  return `Something other than the model answered (${code}).`;
}
