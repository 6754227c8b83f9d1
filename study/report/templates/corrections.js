// The reader's corrections. The browser keeps each one until a run of the report has taken it in.
const data = JSON.parse(document.getElementById("photo-data").textContent);
const bars = document.querySelectorAll(".corrections");
const DROPPED = "";
const storageKey = `lastlayer corrections ${location.pathname} ${data.saving?.path}`;
// By a photo's cell: the lines of the file in force, and the edits since. An edit of null removes a line.
const lines = new Map(data.lines.map(([path, label, chosen]) => [path, { label, chosen }]));
const edits = new Map();
let unstored = false;

function loadEdits() {
  try {
    const stored = JSON.parse(localStorage.getItem(storageKey)) ?? [];
    edits.clear();
    const labels = new Set([null, DROPPED, ...data.labels.map((one) => one.cell)]);
    for (const [path, label] of stored) if (labels.has(label)) setEdit(path, label);
  } catch {} // a notebook's frame has no storage
}

function storeEdits() {
  try {
    localStorage.setItem(storageKey, JSON.stringify([...edits]));
  } catch {
    unstored = edits.size > 0;
  }
}

function setEdit(path, label) {
  if (label === (lines.get(path)?.label ?? null)) edits.delete(path);
  else edits.set(path, label);
}

/** The photo's label in the file as it would be saved, or null if it has no line. */
function correctionOf(photo) {
  return edits.has(photo.cell) ? edits.get(photo.cell) : (lines.get(photo.cell)?.label ?? null);
}

function correct(photo, label) {
  setEdit(photo.cell, label === photo.given.cell ? null : label);
  storeEdits();
  showCorrections();
}

function showCorrections() {
  document.querySelectorAll("[data-photo]").forEach(showCorrection);
  for (const bar of bars) {
    bar.hidden = !edits.size;
    bar.querySelector("strong").textContent = `${edits.size} ${edits.size === 1 ? "edit is" : "edits are"} not yet in the model.`;
  }
}

function showCorrection(figure) {
  const photo = data.photos[figure.dataset.photo];
  const label = correctionOf(photo);
  const select = figure.querySelector("select");
  if (label === null) select.selectedIndex = 0;
  else select.selectedIndex = [...select.options].findLastIndex((option) => option.value === label);
  figure.querySelector(".undo").hidden = label === null;
  figure.classList.toggle("changed", edits.has(photo.cell));
}

function save() {
  const saved = new Map(lines);
  for (const [path, label] of edits) {
    // An edit made beside the model's answer is picked. With `chosen`, an empty label would not drop.
    const chosen = label === DROPPED ? "" : "picked";
    if (label === null) saved.delete(path);
    else saved.set(path, { label, chosen });
  }
  const quoted = (cell) => (/[",;\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const rows = [...saved].map(([path, { label, chosen }]) => `${quoted(path)},${quoted(label)},${chosen}\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["path,label,chosen\n", ...rows], { type: "text/csv" }));
  link.download = data.saving.name;
  link.click();
  unstored = false;
}

if (data.saving) {
  loadEdits();
  storeEdits(); // without those that this run has taken in
  for (const button of document.querySelectorAll(".save")) button.onclick = save;
  addEventListener("storage", () => (loadEdits(), showCorrections())); // from another tab
  addEventListener("beforeunload", (event) => unstored && event.preventDefault());
}

