// The heat map of tasks and variants, and the list of what to read first.

const PAGE_SIZE = Math.min(50, Math.ceil(1000 / variantNames.length));
const DOTS = 12;
const view = { column: variantNames.length > 1 ? "spread" : 0, descending: variantNames.length > 1, rows: PAGE_SIZE };

const valueOf = (cell) => cell?.[byId("figure").value] ?? null;

function spread(task) {
  const values = task.cells.map(valueOf).filter((value) => value !== null);
  return values.length ? Math.max(...values) - Math.min(...values) : 0;
}

const FILTERS = {
  all: () => true,
  differ: (task) => spread(task) > 0,
  failing: (task) => task.cells.some((cell) => cell?.letters.includes("F")),
  flaky: (task) => task.cells.some((cell) => cell?.rate > 0 && cell.rate < 1),
  missing: (task) => task.cells.some((cell) => cell && cell.scored < cell.letters.length),
};

function chosenTasks() {
  const [words, tag, filter] = [
    byId("search").value.trim().toLowerCase(),
    byId("tag").value,
    FILTERS[byId("show").value],
  ];
  const key = { id: (task) => task.id, spread }[view.column] ?? ((task) => valueOf(task.cells[view.column]) ?? -1);
  return tasks
    .filter((task) => task.id.toLowerCase().includes(words) && (!tag || task.tags.includes(tag)) && filter(task))
    .map((task) => [key(task), task])
    .sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0) * (view.descending ? -1 : 1))
    .map(([, task]) => task);
}

function heatCell(task, cell, index) {
  if (!cell) return html("td");
  const value = valueOf(cell);
  const text =
    value === null ? "–" : byId("figure").value === "rate" ? `${cell.passed}/${cell.scored}` : value.toFixed(2);
  const attributes = {
    href: trialLink(trialName(variantNames[index], task.id, mostTelling(cell.letters))),
    class: value === null ? "U" : value >= 0.5 ? "P" : "F",
    style: value === null ? {} : { "--heat": `${Math.abs(value - 0.5) * 56}%` },
    tabindex: -1,
    "aria-label": `${task.id} under ${variantNames[index]}: ${cell.passed} of ${cell.scored} scored passed, of ${cell.letters.length} planned`,
  };
  return html(
    "td",
    {},
    html("a", attributes, html("b", {}, text), cell.letters.length <= DOTS && [...cell.letters].map(dot)),
  );
}

function columnHeading(column, text) {
  function sort() {
    view.descending = view.column === column ? !view.descending : column === "spread";
    view.column = column;
    drawMatrix();
    byId("matrix").querySelector("[aria-sort] button").focus();
  }
  const order = view.column === column && (view.descending ? "descending" : "ascending");
  return html("th", { scope: "col", "aria-sort": order }, html("button", { type: "button", onclick: sort }, text));
}

function drawMatrix() {
  const chosen = chosenTasks();
  const several = variantNames.length > 1;
  const headings = [
    columnHeading("id", "Task"),
    variantNames.map((name, index) => columnHeading(index, name)),
    several && columnHeading("spread", "Spread"),
  ];
  const rows = chosen.slice(0, view.rows).map((task) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, task.id, html("small", {}, shorten(task.tags.join(" "), 40))),
      task.cells.map((cell, index) => heatCell(task, cell, index)),
      several && html("td", {}, html("small", {}, spread(task).toFixed(2))),
    ),
  );
  byId("matrix").replaceChildren(html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows));
  byId("matrix").querySelector("td a")?.setAttribute("tabindex", 0);
  byId("matches").textContent = `${whole(chosen.length)} of ${whole(tasks.length)}`;
  byId("more").hidden = chosen.length <= view.rows;
}

/** The map is one stop for Tab, and the arrow keys move inside it. */
function moveInMatrix(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from || event.altKey) return;
  event.preventDefault();
  let [row, column] = [from.parentElement.rowIndex, from.cellIndex];
  for (let cell; (cell = byId("matrix").rows[(row += step[0])]?.cells[(column += step[1])]);) {
    const link = cell.querySelector("a");
    if (!link) continue;
    [event.target.tabIndex, link.tabIndex] = [-1, 0];
    return link.focus();
  }
}

function startMatrix() {
  const tags = [...new Set(tasks.flatMap((task) => task.tags))].sort();
  fill(
    byId("tag"),
    { hidden: !tags.length },
    tags.map((tag) => html("option", { value: tag }, tag)),
  );
  const redraw = (rows) => {
    view.rows = rows;
    drawMatrix();
  };
  for (const id of ["search", "tag", "show", "figure"]) byId(id).addEventListener("input", () => redraw(PAGE_SIZE));
  byId("more").addEventListener("click", () => redraw(view.rows * 4));
  byId("matrix").addEventListener("keydown", moveInMatrix);
  drawMatrix();
}

function drawFindings() {
  const lead = ([name, reasons]) =>
    html("li", {}, html("a", { href: trialLink(name) }, name), html("span", { class: "muted" }, reasons.join("; ")));
  const groups = data.findings.map(({ cause, count, leads }, index) =>
    html(
      "details",
      { open: index === 0 },
      html("summary", {}, badge("neutral", whole(count)), cause),
      html("ul", {}, leads.map(lead)),
    ),
  );
  fill(byId("findings"), {}, groups.length ? groups : [html("p", { class: "muted" }, "Nothing stands out.")]);
}
