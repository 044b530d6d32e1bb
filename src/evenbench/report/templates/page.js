document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].sort((...pair) => {
    const [a, b] = pair.map((row) => row.cells[heading.cellIndex]);
    const [x, y] = [a.dataset.v, b.dataset.v];
    if (x && y) return sign * (x - y);
    // Cells without a figure go last either way.
    return x ? -1 : y ? 1 : sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  });
  body.append(...rows);
});
window.addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
// A table that is wider than the screen becomes a card for each row, so that nothing is cut off.
function fitTables() {
  const frames = [...document.querySelectorAll(".scroll")];
  for (const frame of frames) frame.classList.remove("cards");
  for (const frame of frames.filter((frame) => frame.scrollWidth > frame.clientWidth)) {
    const [titles, ...rows] = frame.firstChild.rows;
    for (const cell of rows.flatMap((row) => [...row.cells])) {
      cell.dataset.title = titles.cells[cell.cellIndex].textContent;
      cell.classList.toggle("wide", cell.firstChild?.length > 14);
    }
    frame.classList.add("cards");
  }
}
fitTables();
window.addEventListener("resize", fitTables);
document.addEventListener("toggle", fitTables, true);
