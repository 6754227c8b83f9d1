// Sliders, sorting, links and printing. Every figure is already in the page; nothing is computed here.
const sliders = document.querySelectorAll(".slider");
const isMoved = (slider) => !slider.querySelector(".view mark");
for (const slider of sliders) {
  const [input, view] = [slider.querySelector("input"), slider.querySelector(".view")];
  const stops = slider.querySelectorAll("template");
  const describe = () => input.setAttribute("aria-valuetext", view.querySelector(".stop").textContent);
  input.addEventListener("input", () => {
    view.replaceChildren(stops[input.value].content.cloneNode(true));
    describe();
    const option = stops[input.value].dataset.option;
    for (const part of document.querySelectorAll(`[data-set-by="${input.id}"]`)) part.textContent = option && ` ${option}`;
    for (const note of document.querySelectorAll(".both-moved")) {
      note.hidden = ![...sliders].some((other) => !other.contains(note) && isMoved(other));
    }
  });
  describe();
}

const alphabet = new Intl.Collator(undefined, { numeric: true });

function compareCells(a, b, direction) {
  if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent; // empty ones last
  const numbers = "number" in a.dataset && "number" in b.dataset;
  return direction * (numbers ? a.dataset.number - b.dataset.number : alphabet.compare(a.textContent, b.textContent));
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const [body, column] = [heading.closest("table").tBodies[0], heading.cellIndex];
    body.append(...[...body.rows].sort((a, b) => compareCells(a.cells[column], b.cells[column], direction)));
  });
}

for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", () => {
    const section = document.getElementById(link.getAttribute("href").slice(1));
    section.open = true;
    section.closest("#more")?.setAttribute("open", "");
  });
}

// Paper cannot scroll, so a wide table is printed in parts. Each repeats the columns that name a row.
const [MOST_PRINTED_COLUMNS, MOST_PRINTED_ROWS] = [7, 20];

function partsOf(table) {
  const [width, naming] = [table.rows[0].cells.length, Number(table.dataset.naming)];
  const count = Math.ceil((width - naming) / (MOST_PRINTED_COLUMNS - naming));
  const each = Math.ceil((width - naming) / count);
  return Array.from({ length: count }, (unused, number) => {
    const part = table.cloneNode(true);
    part.removeAttribute("id");
    part.className = "sortable printed";
    const beyond = [...part.tBodies[0].rows].slice(MOST_PRINTED_ROWS);
    for (const row of beyond) row.remove();
    if (beyond.length) part.createCaption().append(`The first ${MOST_PRINTED_ROWS} lines of ${table.dataset.file}.`);
    const isKept = (column) => column < naming || Math.floor((column - naming) / each) === number;
    for (const row of part.rows) [...row.cells].forEach((cell, column) => isKept(column) || cell.remove());
    for (const button of part.querySelectorAll("button")) button.replaceWith(button.textContent);
    return part;
  });
}

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  for (const table of document.querySelectorAll("table[id].sortable")) table.after(...partsOf(table));
  const restore = () => {
    for (const details of folded) details.open = false;
    for (const part of document.querySelectorAll(".printed")) part.remove();
  };
  addEventListener("afterprint", restore, { once: true });
});

