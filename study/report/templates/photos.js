// Galleries, in the page and in a dialog.
const data = JSON.parse(document.getElementById("photo-data").textContent);
const viewer = document.querySelector("dialog");
const [SHOWN_IN_PAGE, SHOWN_AT_A_TIME] = [6, 60];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function card([number, caption]) {
  const photo = data.photos[number];
  const figure = element("figure", {}, element("figcaption", {}, caption, element("small", {}, photo.path)));
  if (photo.image) figure.prepend(element("img", { src: photo.image, alt: photo.path }));
  return figure;
}

/** The first `count` photos, after the reasons why some of them have no picture. */
function fill(place, gallery, count) {
  const shown = gallery.photos.slice(0, count);
  const reasons = new Set(shown.map(([number]) => data.reasons[data.photos[number].reason]).filter(Boolean));
  const notes = [...reasons].map((text) => element("p", { className: "note no-picture" }, text));
  place.replaceChildren(...notes, element("div", { className: "photos" }, ...shown.map(card)));
}

function open(gallery, count = SHOWN_AT_A_TIME) {
  const place = viewer.querySelector(".gallery");
  viewer.querySelector("h2").textContent = gallery.title;
  fill(place, gallery, count);
  if (count < gallery.photos.length) {
    place.append(element("button", { className: "more", onclick: () => open(gallery, count + SHOWN_AT_A_TIME) }, "Show more"));
  } else if (gallery.photos.length < gallery.total) {
    const text = `These are the first ${gallery.photos.length} of ${gallery.total}. The tables folder lists them all.`;
    place.append(element("p", { className: "note" }, text));
  }
  if (!viewer.open) {
    viewer.showModal();
    viewer.scrollTop = 0;
  }
}

for (const place of document.querySelectorAll("[data-gallery]")) {
  const gallery = data.galleries[place.dataset.gallery];
  fill(place, gallery, SHOWN_IN_PAGE);
  if (gallery.total > SHOWN_IN_PAGE) {
    place.append(element("p", { className: "note on-paper" }, `These are the first ${SHOWN_IN_PAGE} of ${gallery.total}.`));
    const text = gallery.photos.length < gallery.total ? `Show ${gallery.photos.length} of` : "Show all";
    place.append(element("button", { className: "more", onclick: () => open(gallery) }, `${text} ${gallery.total}`));
  }
}
for (const button of document.querySelectorAll("[data-opens]")) {
  button.onclick = () => open(data.galleries[button.dataset.opens]);
}
