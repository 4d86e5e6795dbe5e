const finder = document.getElementById("finder");
const input = finder.querySelector("input");
const rows = [...document.querySelectorAll("#notable tbody tr")].map((row) => ({
  row,
  text: [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase(),
}));
input.addEventListener("input", () => {
  const words = input.value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const { row, text } of rows) {
    const missed = !words.every((word) => text.includes(word));
    // Only the screen's style hides these, so a print is always whole.
    row.classList.toggle("missed", missed);
    shown += !missed;
  }
  finder.querySelector("output").value =
    shown < rows.length ? `${shown} of ${rows.length} listed calls match. A print has them all.` : "";
});
finder.hidden = false;
