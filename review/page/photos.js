// A photo's thumbnail, and the words that go with it.

import { element } from "./dom.js";
import { post } from "./server.js";
import { draw } from "./state.js";

const WORDS = { skip: "Skipped", no_class: "None of these", drop: "Dropped" };

export const isOpen = (photo) => !photo.answer && photo.picture !== "unreadable";

// Starts to load the thumbnail, whether or not the photo is on the screen yet.
export function loadPhoto(fields) {
  const src = `thumbnail/${fields.digest}`;
  const thumbnail = element("img", { src, alt: "", draggable: false });
  const photo = { shortlist: [], ...fields, thumbnail, picture: "loading", answer: null, unsaved: 0 };
  const settle = (picture) => {
    photo.picture = picture;
    draw();
  };
  thumbnail.onload = () => settle("shown");
  thumbnail.onerror = async () => {
    await post("about"); // the photo is at fault only if it also fails while the server is there
    thumbnail.onerror = () => settle("unreadable");
    thumbnail.src = src;
  };
  return photo;
}

export function caption({ picture, path, answer, unsaved }) {
  if (picture === "unreadable") return `Cannot be read: ${path}`;
  if (!answer) return "";
  const words = WORDS[answer.kind] ?? answer.label;
  return unsaved ? `${words}…` : `✓ ${words}`;
}
