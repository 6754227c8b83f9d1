// A photo's `label` is null until it is saved, and "" if it was skipped.

const byId = (id) => document.getElementById(id);
const nameBox = byId("name");
const large = byId("large");

let photos = [];
let classes = [];
let study = {};
let selected = new Set();
let cursor = 0;
let loading = false;
let byTouch = matchMedia("(pointer: coarse)").matches;
let work = Promise.resolve();
const history = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const address = (route, photo) => `${route}?${new URLSearchParams({ path: photo.path })}`;
const alike = (name) => name.toLowerCase().replace(/[-_\s]+/g, " ");
const unlabelled = () => photos.filter((photo) => photo.label === null);
// The corrections file has an apostrophe before text that a spreadsheet would run.
const asText = (cell) => cell.replace(/^'(?=[-=+@])/, "");

async function post(route, content) {
  const response = await fetch(route, { method: "POST", body: JSON.stringify(content) }).catch(() => {
    throw new Error("`lastlayer label` is not running. Start it again: every label with a tick is saved.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function showProblem(message) {
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
}

// Steps run in order, so that fast typing cannot overtake a save.
function enqueue(step) {
  showProblem("");
  work = work.then(step).catch((error) => showProblem(error.message)).then(draw);
}

async function save(changes) {
  const lines = changes.map(([{ path, suggested, label: was }, label]) => ({ path, suggested, was, label }));
  const kept = await post("labels", lines).catch((error) => {
    throw new Error(`Not saved: ${error.message}`);
  });
  const before = changes.filter(([photo]) => !(photo.path in kept)).map(([photo]) => [photo, photo.label]);
  for (const [photo, label] of changes) {
    photo.label = photo.path in kept ? asText(kept[photo.path]) : label;
  }
  if (before.length < changes.length) {
    showProblem(`${changes.length - before.length} of these got another label elsewhere, which was kept.`);
  }
  return before;
}

async function saveUndoably(changes) {
  if (changes.length) history.push({ photos, before: await save(changes) });
}

function labelSelected(labelOf) {
  const changes = [...selected].map((photo) => [photo, labelOf(photo)]).filter(([, label]) => label !== null);
  if (!changes.length || loading) return;
  nameBox.value = "";
  // A touch selects by toggling, so it must not find the next photo selected already.
  if (byTouch) selected.clear();
  else moveTo(Math.max(...changes.map(([photo]) => photos.indexOf(photo))) + 1);
  enqueue(() => saveUndoably(changes));
  draw();
}

function undo() {
  enqueue(async () => {
    const last = history.at(-1);
    if (!last) return;
    await save(last.before);
    history.pop();
    if (last.photos !== photos) showPhotos(last.photos);
    moveTo(photos.indexOf(last.before[0]?.[0]));
  });
}

function next() {
  if (loading) return;
  if (nameBox.value) byId("naming").requestSubmit();
  loading = true;
  enqueue(async () => {
    try {
      // After a correction that failed, going on would confirm the suggestion in its place.
      if (!byId("problem").hidden) return;
      await saveUndoably(unlabelled().map((photo) => [photo, photo.suggested]));
      showScreenful(await post("next", {}));
    } finally {
      loading = false;
    }
  });
  draw();
}

function showScreenful(screenful) {
  study = screenful;
  classes = screenful.classes;
  byId("figures").replaceChildren(...screenful.figures.map(({ title, value, detail }) =>
    element("div", { className: "card" }, title, element("strong", {}, value), element("small", {}, detail))));
  byId("notes").replaceChildren(...screenful.notes.map((note) => element("p", { className: "note" }, note)));
  showPhotos(screenful.photos.map(({ path, suggested }) => ({ path, suggested: asText(suggested), label: null })));
  if (byTouch) selected.clear();
  scrollTo(0, 0);
}

function showPhotos(shown) {
  photos = shown;
  byId("photos").replaceChildren(...photos.map((photo, place) => {
    const image = element("img", { src: address("thumbnail", photo), alt: asText(photo.path), draggable: false });
    photo.figure = element("figure", { role: "option", title: image.alt }, image, element("figcaption"));
    photo.figure.onclick = (event) => click(place, event);
    photo.figure.ondblclick = enlarge;
    return photo.figure;
  }));
  if (!photos.length) byId("photos").append("Every photo has a label.");
  moveTo(0);
}

function moveTo(place, extend = false) {
  cursor = Math.max(0, Math.min(place, photos.length - 1));
  selected = new Set([...(extend ? selected : []), ...photos.slice(cursor, cursor + 1)]);
  draw();
  photos[cursor]?.figure.focus();
}

function click(place, event) {
  if (event.shiftKey) {
    for (const photo of photos.slice(Math.min(place, cursor), Math.max(place, cursor))) selected.add(photo);
    moveTo(place, true);
  } else if (event.ctrlKey || event.metaKey || byTouch) {
    cursor = place;
    if (!selected.delete(photos[place])) selected.add(photos[place]);
    draw();
  } else {
    moveTo(place);
  }
}

function caption({ label, suggested }) {
  if (label === null) return suggested ? `${suggested}?` : "No suggestion";
  return label ? `✓ ${label}` : "Skipped";
}

function knownClasses() {
  const given = photos.map((photo) => photo.label).filter((label) => label && label !== study.noClass);
  return [...new Map([...given, ...classes].map((name) => [alike(name), name])).values()]
    .sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
}

function draw() {
  photos.forEach((photo, place) => {
    Object.assign(photo.figure, { ariaSelected: selected.has(photo), tabIndex: place === cursor ? 0 : -1 });
    photo.figure.classList.toggle("saved", Boolean(photo.label));
    photo.figure.classList.toggle("skipped", photo.label === "");
    photo.figure.lastChild.textContent = caption(photo);
  });
  const typed = alike(nameBox.value.slice(0, nameBox.selectionStart));
  byId("classes").replaceChildren(...knownClasses().filter((name) => alike(name).includes(typed)).map((name) =>
    element("button", { onclick: () => labelSelected(() => name), disabled: !selected.size, tabIndex: -1 }, name)));
  for (const id of ["apply", "none", "skip", "enlarge"]) byId(id).disabled = !selected.size;
  byId("undo").disabled = !history.length;
  const suggested = unlabelled().filter((photo) => photo.suggested).length;
  const rest = unlabelled().length - suggested;
  const action = suggested ? `Confirm ${suggested} and go on` : rest ? `Skip ${rest} and go on` : "Go on";
  byId("next").firstChild.textContent = loading ? "Refitting…" : action;
  byId("status").textContent = study.file ? `${selected.size} selected. Labels with a tick are saved in ${study.file}.` : "";
}

function enlarge() {
  const photo = selected.has(photos[cursor]) ? photos[cursor] : [...selected].at(-1) ?? photos[cursor];
  if (!photo) return;
  large.querySelector("h2").textContent = `${caption(photo)} · ${asText(photo.path)}`;
  large.querySelector("img").src = address("photo", photo);
  large.showModal();
}

// The rest of a known name is filled in and selected, so Enter saves exactly what the box shows.
function complete(event) {
  const typed = nameBox.value;
  const match = knownClasses().find((name) => alike(name).startsWith(alike(typed)));
  if (match && event.inputType === "insertText") {
    nameBox.value = typed + match.slice(typed.length);
    nameBox.setSelectionRange(typed.length, nameBox.value.length);
  }
  draw();
}

function submitName(event) {
  event.preventDefault();
  const typed = nameBox.value.trim();
  const known = knownClasses().find((name) => alike(name) === alike(typed));
  labelSelected((photo) => known ?? (typed || photo.label || photo.suggested || null));
}

function shortcut(event) {
  const { key, target } = event;
  const command = event.ctrlKey || event.metaKey;
  if (command && key === "Enter") return next;
  if (target === nameBox) {
    return key === "Escape" && (() => { nameBox.value = ""; moveTo(cursor, true); });
  }
  if (command || event.altKey) return command && key === "z" && undo;
  if (target.tagName === "BUTTON" && (key === " " || key === "Enter")) return null;
  const columns = getComputedStyle(byId("photos")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  if (step) return () => moveTo(cursor + step, event.shiftKey);
  return { " ": enlarge, Enter: () => submitName(event), "-": byId("none").onclick, "?": byId("skip").onclick }[key];
}

document.onkeydown = (event) => {
  if (large.open || event.isComposing) return;
  if (event.target !== nameBox) byTouch = false;
  const action = shortcut(event);
  if (action) {
    event.preventDefault();
    action();
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    nameBox.focus();
  }
};
document.onpointerdown = (event) => { byTouch = event.pointerType === "touch"; };
nameBox.oninput = complete;
byId("naming").onsubmit = submitName;
byId("none").onclick = () => labelSelected(() => study.noClass);
byId("skip").onclick = () => labelSelected(() => "");
byId("enlarge").onclick = enlarge;
byId("undo").onclick = undo;
byId("next").onclick = next;
next();
