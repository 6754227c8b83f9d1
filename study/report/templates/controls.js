// Sliders, sorting and printing. Every figure is already in the page; nothing is computed here.
for (const slider of document.querySelectorAll(".slider")) {
  const [input, view] = [slider.querySelector("input"), slider.querySelector(".view")];
  const stops = slider.querySelectorAll("template");
  const describe = () => input.setAttribute("aria-valuetext", view.querySelector(".stop").textContent);
  input.addEventListener("input", () => {
    view.replaceChildren(stops[input.value].content.cloneNode(true));
    describe();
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

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});

