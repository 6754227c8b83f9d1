// Galleries, and the corrections that the reader makes in them.
const data = JSON.parse(document.getElementById("photo-data").textContent);
const viewer = document.querySelector("dialog");
const bars = document.querySelectorAll(".corrections");
const [LEFT_OUT, NO_CLASS, SHOWN_AT_FIRST] = [-1, -2, 6];
const applied = new Map(data.applied);
const fixes = new Map(applied); // a path's cell, to a class number or LEFT_OUT
let unsaved = false;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const choices = element("select", {}, new Option("Leave this photo out", LEFT_OUT));
choices.append(...data.classes.map((one, number) => new Option(one.name, number)));
const labelAtFirst = (photo) => applied.get(photo.cell) ?? (photo.label < 0 ? NO_CLASS : photo.label);

function showLabel(figure) {
  const photo = data.photos[figure.dataset.photo];
  const label = fixes.get(photo.cell) ?? labelAtFirst(photo);
  figure.querySelector("select").value = label;
  figure.classList.toggle("changed", label !== labelAtFirst(photo));
}

function relabel(photo, label) {
  if (label === labelAtFirst(photo) && !applied.has(photo.cell)) fixes.delete(photo.cell);
  else fixes.set(photo.cell, label);
  unsaved = true;
  document.querySelectorAll(`[data-photo="${photo.number}"]`).forEach(showLabel);
  const earlier = applied.size ? `, with the ${applied.size} made earlier` : "";
  for (const bar of bars) {
    bar.hidden = false;
    bar.querySelector("strong").textContent = `${fixes.size} correction${fixes.size === 1 ? "" : "s"}${earlier}.`;
  }
}

function addControls(figure, photo, suggested) {
  const select = choices.cloneNode(true);
  if (labelAtFirst(photo) === NO_CLASS) select.prepend(new Option("None of the classes", NO_CLASS));
  select.ariaLabel = `Label of ${photo.path}`;
  select.onchange = () => relabel(photo, Number(select.value));
  figure.dataset.photo = photo.number;
  figure.append(select);
  if (suggested !== null) {
    figure.append(element("button", { onclick: () => relabel(photo, suggested) }, `It is ${data.classes[suggested].name}`));
  }
  showLabel(figure);
}

function card([number, caption, suggested]) {
  const photo = data.photos[number];
  const figure = element("figure", {}, element("figcaption", {}, caption, element("small", {}, photo.path)));
  if (photo.image) figure.prepend(element("img", { src: photo.image, alt: photo.path }));
  if (bars.length && "cell" in photo) addControls(figure, photo, suggested);
  return figure;
}

function open(gallery) {
  const shown = gallery.photos.length;
  viewer.querySelector("h2").textContent = gallery.title;
  viewer.querySelector(".photos").replaceChildren(...gallery.photos.map(card));
  viewer.querySelector(".note").textContent =
    shown < gallery.total ? `These are the first ${shown} of ${gallery.total}. The tables folder lists them all.` : "";
  viewer.showModal();
  viewer.scrollTop = 0;
}

function save(event) {
  const quoted = (cell) => (/[",;\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const lines = [...fixes].map(([path, label]) => `${quoted(path)},${quoted(data.classes[label]?.cell ?? "")}\n`);
  const file = new Blob(["path,label\n", ...lines], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: event.target.dataset.name }).click();
  unsaved = false;
}

for (const place of document.querySelectorAll("[data-gallery]")) {
  const gallery = data.galleries[place.dataset.gallery];
  place.replaceChildren(...gallery.photos.slice(0, SHOWN_AT_FIRST).map(card));
  if (gallery.total > SHOWN_AT_FIRST) {
    const text = gallery.photos.length < gallery.total ? `Show ${gallery.photos.length} of` : "Show all";
    place.after(element("button", { className: "more", onclick: () => open(gallery) }, `${text} ${gallery.total}`));
  }
}
for (const button of document.querySelectorAll("[data-opens]")) {
  button.onclick = () => open(data.galleries[button.dataset.opens]);
}
for (const button of document.querySelectorAll(".save")) button.onclick = save;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
