// The site's large files, which come in parts. Each part is kept for the next visit as it arrives.
// They go in IndexedDB, because the Cache API is missing on a plain http address.

import { VisitorError } from "./errors.js";

const SILENCE_SECONDS = 30;
const CRC_TABLE = Int32Array.from({ length: 256 }, (unused, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});
const addressOf = (name) => new URL(name, import.meta.url).href;

// Not SHA-256, which a plain http address also lacks.
function crc32(bytes) {
  let crc = -1;
  for (let at = 0; at < bytes.length; at++) crc = CRC_TABLE[(crc ^ bytes[at]) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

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

async function fetched({ name, size, crc }, onBytes) {
  const stop = new AbortController(), bytes = new Uint8Array(size);
  let timer, response, length = 0;
  const keepWaiting = () => {
    clearTimeout(timer);
    timer = setTimeout(() => stop.abort(), 1000 * SILENCE_SECONDS);
  };
  try {
    keepWaiting();
    response = await fetch(name, { cache: "no-store", signal: stop.signal });
    const reader = response.body.getReader();
    for (let piece; response.ok && (piece = (await reader.read()).value);) {
      if ((length += piece.length) > size) break;
      bytes.set(piece, length - piece.length);
      onBytes(piece.length);
      keepWaiting();
    }
  } catch {
    throw new VisitorError("The model's download broke off. Choose a photo to carry on with it.");
  } finally {
    clearTimeout(timer);
    stop.abort();
  }
  if (length === size && crc32(bytes) === crc) return bytes;
  const fault = response.ok ? "is damaged" : `is missing (HTTP ${response.status})`;
  throw new VisitorError(`The site's file ${name} ${fault}. Choose a photo to try again.`);
}

// A part's name follows from its contents, so one that is stored is never out of date.
export async function download(parts, onBytes) {
  const whole = new Uint8Array(parts.reduce((sum, { size }) => sum + size, 0));
  let at = 0;
  for (const part of parts) {
    let bytes = await inStore("readonly", (store) => store.get(addressOf(part.name)));
    if (bytes) {
      onBytes(part.size);
    } else {
      bytes = await fetched(part, onBytes);
      await inStore("readwrite", (store) => store.put(bytes, addressOf(part.name)));
    }
    whole.set(bytes, at);
    at += part.size;
  }
  return whole;
}

// Other sites on the same host share the store, and keep theirs.
export async function forgetAllBut(parts) {
  const wanted = parts.map(({ name }) => addressOf(name));
  for (const key of await inStore("readonly", (store) => store.getAllKeys()) ?? []) {
    if (new URL(".", key).href === addressOf(".") && !wanted.includes(key)) {
      await inStore("readwrite", (store) => store.delete(key));
    }
  }
}
