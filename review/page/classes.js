// The classes, and the number key of each. A class keeps its key, also after a reload.

import { state } from "./state.js";

const DIGITS = [..."1234567890"];

export let classes = [];
export let localChanges = 0; // a list that the server made before the last of these is out of date
let keys = new Map();

export function recallKeys() {
  keys = new Map(JSON.parse(localStorage.getItem(state.about.store)));
}

export function setClasses(names) {
  classes = names;
  keys = new Map([...keys].filter(([name]) => names.includes(name)));
  const free = new Set(DIGITS.filter((digit) => ![...keys.values()].includes(digit)));
  const keyless = () => names.filter((name) => !keys.has(name));
  for (const name of keyless()) {
    if (free.delete(name)) keys.set(name, name); // the class "3" is on the key 3
  }
  const rest = keyless();
  [...free].slice(0, rest.length).forEach((digit, place) => keys.set(rest[place], digit));
  localStorage.setItem(state.about.store, JSON.stringify([...keys]));
}

export function changeClasses(names) {
  localChanges += 1;
  setClasses(names);
}

// [name, key] pairs in the keyboard's order. With many classes, they are the photo's short list.
export function keyedClasses() {
  const [photo] = state.selected;
  const shortlist = photo?.shortlist.filter((name) => classes.includes(name)) ?? [];
  if (classes.length > DIGITS.length && shortlist.length) {
    return shortlist.slice(0, DIGITS.length).map((name, place) => [name, DIGITS[place]]);
  }
  return [...keys].sort(([, a], [, b]) => DIGITS.indexOf(a) - DIGITS.indexOf(b));
}
