// The site's large files: fetched with progress, and kept for the next visit.
// They go in IndexedDB, because the Cache API is missing on a plain http address.

const SILENCE_SECONDS = 30;

const outcome = (request) => new Promise((resolve, reject) => {
  request.onsuccess = request.oncomplete = () => resolve(request.result);
  request.onerror = request.onabort = () => reject(request.error);
});

// Undefined where storage is full or forbidden: the site then downloads on every visit.
async function inStore(mode, action) {
  try {
    const opening = indexedDB.open("lastlayer");
    opening.onupgradeneeded = () => opening.result.createObjectStore("files");
    const database = await outcome(opening), transaction = database.transaction("files", mode);
    const request = action(transaction.objectStore("files"));
    await outcome(transaction).finally(() => database.close());
    return request.result;
  } catch {
    return undefined;
  }
}

function matches(bytes, { size, ending }) {
  const hex = (byte) => byte.toString(16).padStart(2, "0");
  return bytes?.length === size && [...bytes.subarray(-ending.length / 2)].map(hex).join("") === ending;
}

async function fetched({ name, size }, onBytes) {
  const stop = new AbortController(), bytes = new Uint8Array(size);
  let timer, length = 0;
  const keepWaiting = () => {
    clearTimeout(timer);
    timer = setTimeout(() => stop.abort(new Error("it stalled")), 1000 * SILENCE_SECONDS);
  };
  try {
    keepWaiting();
    const response = await fetch(name, { cache: "no-store", signal: stop.signal });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const reader = response.body.getReader();
    for (let piece; (piece = (await reader.read()).value); length += piece.length) {
      if (length + piece.length > size) return undefined;
      bytes.set(piece, length);
      onBytes(piece.length);
      keepWaiting();
    }
    return bytes.subarray(0, length);
  } catch (error) {
    throw new Error(`${name} could not be downloaded (${error.message}). Choose a photo to try again.`);
  } finally {
    clearTimeout(timer);
    stop.abort();
  }
}

// A site has one place for each role, so a new export's file replaces the old one.
export async function download(role, file, onBytes) {
  const key = new URL(role, import.meta.url).href;
  let bytes = await inStore("readonly", (store) => store.get(key));
  if (matches(bytes, file)) {
    onBytes(file.size);
    return { bytes };
  }
  if (!matches(bytes = await fetched(file, onBytes), file)) {
    throw new Error(`${file.name} is not the file that this site was exported with. Reload the page.`);
  }
  return { bytes, key };
}

export async function keep({ bytes, key }) {
  if (key) await inStore("readwrite", (store) => store.put(bytes, key));
}
