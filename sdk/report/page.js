// A click on a heading sorts its table: numbers from the largest, text from A. A second click reverses the order.
const collator = new Intl.Collator("en", { numeric: true });

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const numeric = heading.classList.contains("number");
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";

    const compare = (first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      return numeric ? a.dataset.value - b.dataset.value || 0 : collator.compare(a.textContent, b.textContent);
    };
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b)));
    for (const row of rows) body.append(row);
  });
}
