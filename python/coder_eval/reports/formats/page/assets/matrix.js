// The heat map of tasks and variants, and the list of what to read first.

const MOST_DOTS = 12;
const ARROW_STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const pageSize = () => Math.min(50, Math.ceil(1000 / variantNames.length));
const hasSeveralVariants = () => variantNames.length > 1;

/** Each control's name in the address, by its id, and its value when the address has none. */
const MATRIX_CONTROLS = {
  search: { name: "find", usual: "" },
  tag: { name: "tag", usual: "" },
  show: { name: "show", usual: "all" },
  figure: { name: "figure", usual: "rate" },
};

/** `sortColumn` is "id", "spread" or the index of a variant. */
function usualMatrixState() {
  return { sortColumn: hasSeveralVariants() ? "spread" : 0, descending: hasSeveralVariants(), rowsShown: pageSize() };
}

let matrixState;

/** What the reader chose, as values for the address. Those that are as usual are empty. */
function matrixChoices() {
  const choices = {};
  for (const [id, { name, usual }] of Object.entries(MATRIX_CONTROLS)) {
    choices[name] = byId(id).value === usual ? "" : byId(id).value;
  }
  const sortOf = (state) => `${state.descending ? "-" : ""}${state.sortColumn}`;
  choices.sort = sortOf(matrixState) === sortOf(usualMatrixState()) ? "" : sortOf(matrixState);
  choices.rows = matrixState.rowsShown > pageSize() ? matrixState.rowsShown : "";
  return choices;
}

function readMatrixChoices(address) {
  for (const [id, { name, usual }] of Object.entries(MATRIX_CONTROLS)) {
    byId(id).value = address.get(name) ?? usual;
    if (byId(id).selectedIndex === -1) byId(id).value = usual;
  }
  matrixState = usualMatrixState();
  matrixState.rowsShown = Math.max(Number(address.get("rows")) || 0, pageSize());
  const [, minus, column] = address.get("sort")?.match(/^(-?)(id|spread|\d+)$/) ?? [];
  if (!column) return;
  matrixState.sortColumn = /\d/.test(column) ? Number(column) : column;
  matrixState.descending = Boolean(minus);
}

/** An address that has choices sets the map. One that has none, such as a section's link, takes those of the map. */
function syncMatrixWithAddress() {
  const address = currentAddress();
  if (Object.keys(matrixChoices()).some((name) => address.has(name))) {
    readMatrixChoices(address);
    drawMatrix();
  } else if (Object.values(matrixChoices()).some(Boolean)) {
    keepInAddress(currentSection(), matrixChoices());
  }
}

function changeMatrix() {
  keepInAddress("tasks", matrixChoices());
  drawMatrix();
}

const FILTERS = {
  all: () => true,
  differ: (task) => spread(task) > 0,
  failing: (task) => task.cells.some((cell) => cell?.letters.includes("F")),
  flaky: (task) => task.cells.some((cell) => cell?.rate > 0 && cell.rate < 1),
  missing: (task) => task.cells.some((cell) => cell && cell.scored < cell.letters.length),
};

/** The cell's pass rate or its mean score, as the reader chose. */
function shownValue(cell) {
  if (!cell) return null;
  return cell[byId("figure").value];
}

function spread(task) {
  const values = task.cells.map(shownValue).filter((value) => value !== null);
  if (!values.length) return 0;
  return Math.max(...values) - Math.min(...values);
}

function filteredTasks() {
  const search = byId("search").value.trim().toLowerCase();
  const tag = byId("tag").value;
  const filter = FILTERS[byId("show").value];
  return tasks.filter((task) => {
    if (!task.id.toLowerCase().includes(search)) return false;
    if (tag && !task.tags.includes(tag)) return false;
    return filter(task);
  });
}

function sortKey(task) {
  const column = matrixState.sortColumn;
  if (column === "id") return task.id;
  if (column === "spread") return spread(task);
  return shownValue(task.cells[column]) ?? -1;
}

function sortedTasks(unsorted) {
  const direction = matrixState.descending ? -1 : 1;
  const keyed = unsorted.map((task) => ({ key: sortKey(task), task }));
  keyed.sort((a, b) => {
    if (matrixState.sortColumn === "id") return direction * naturalOrder(a.key, b.key);
    if (a.key === b.key) return naturalOrder(a.task.id, b.task.id);
    return a.key > b.key ? direction : -direction;
  });
  return keyed.map((entry) => entry.task);
}

function heatCell(task, cell, variant) {
  if (!cell) return html("td");
  const counts = `${cell.passed} of ${cell.scored} scored passed, of ${cell.letters.length} planned`;
  const attributes = {
    href: trialLink(trialName(variant, task.id, repeatToOpen(cell))),
    class: "U",
    tabindex: -1,
    "aria-label": `${task.id} under ${variant}: ${counts}`,
  };

  let text = "–";
  const value = shownValue(cell);
  if (value !== null) {
    const showsRate = byId("figure").value === "rate";
    text = showsRate ? `${cell.passed}/${cell.scored}` : value.toFixed(2);
    attributes.class = value >= 0.5 ? "P" : "F";
    attributes.style = { "--heat": `${Math.abs(value - 0.5) * 56}%` };
  }

  const dots = cell.letters.length <= MOST_DOTS && [...cell.letters].map(dot);
  const link = html("a", attributes, html("b", {}, text), dots);
  return html("td", {}, link);
}

function sortBy(column) {
  if (matrixState.sortColumn === column) {
    matrixState.descending = !matrixState.descending;
  } else {
    matrixState.sortColumn = column;
    matrixState.descending = column === "spread";
  }
  changeMatrix();
  byId("matrix").querySelector("[aria-sort] button").focus();
}

function columnHeading(column, text) {
  const attributes = { scope: "col" };
  if (matrixState.sortColumn === column) {
    attributes["aria-sort"] = matrixState.descending ? "descending" : "ascending";
  }
  const button = html("button", { type: "button", onclick: () => sortBy(column) }, text);
  return html("th", attributes, button);
}

function matrixHeadings() {
  const headings = [columnHeading("id", "Task")];
  variantNames.forEach((name, index) => headings.push(columnHeading(index, name)));
  if (hasSeveralVariants()) headings.push(columnHeading("spread", "Spread"));
  return html("tr", {}, headings);
}

function matrixRow(task) {
  const tags = html("small", {}, shorten(task.tags.join(" "), 40));
  const cells = [html("th", { scope: "row" }, task.id, tags)];
  task.cells.forEach((cell, index) => cells.push(heatCell(task, cell, variantNames[index])));
  if (hasSeveralVariants()) {
    const hasSpread = task.cells.filter((cell) => shownValue(cell) !== null).length > 1;
    const text = html("small", {}, hasSpread ? spread(task).toFixed(2) : "–");
    cells.push(html("td", {}, text));
  }
  return html("tr", {}, cells);
}

function drawMatrix() {
  const chosen = sortedTasks(filteredTasks());
  const rows = chosen.slice(0, matrixState.rowsShown).map(matrixRow);
  const matrix = byId("matrix");
  matrix.replaceChildren(html("thead", {}, matrixHeadings()), html("tbody", {}, rows));
  matrix.querySelector("td a")?.setAttribute("tabindex", 0);
  byId("matches").textContent = `${wholeNumber(chosen.length)} of ${wholeNumber(tasks.length)}`;
  byId("more").hidden = chosen.length <= matrixState.rowsShown;
}

/** The link in the nearest cell that has one, going from `from` in the direction of the steps. */
function nextLink(from, [rowStep, columnStep]) {
  let row = from.parentElement.rowIndex;
  let column = from.cellIndex;
  while (true) {
    row += rowStep;
    column += columnStep;
    const cell = byId("matrix").rows[row]?.cells[column];
    if (!cell) return null;
    const link = cell.querySelector("a");
    if (link) return link;
  }
}

/** The map is one stop for Tab, and the arrow keys move inside it. */
function moveInMatrix(event) {
  const steps = ARROW_STEPS[event.key];
  const from = event.target.closest("td");
  if (!steps || !from || event.altKey) return;
  event.preventDefault();
  const link = nextLink(from, steps);
  if (!link) return;
  event.target.tabIndex = -1;
  link.tabIndex = 0;
  link.focus();
}

function showRows(number) {
  matrixState.rowsShown = number;
  changeMatrix();
}

function startMatrix() {
  const tags = new Set(tasks.flatMap((task) => task.tags));
  const options = [...tags].sort(naturalOrder).map((tag) => html("option", { value: tag }, tag));
  fill(byId("tag"), { hidden: !tags.size }, options);
  readMatrixChoices(new URLSearchParams());

  for (const id of Object.keys(MATRIX_CONTROLS)) {
    byId(id).addEventListener("input", () => showRows(pageSize()));
  }
  byId("more").addEventListener("click", () => showRows(matrixState.rowsShown * 4));
  byId("matrix").addEventListener("keydown", moveInMatrix);
}

function leadItem([name, reasons]) {
  const link = html("a", { href: trialLink(name) }, name);
  const why = html("span", { class: "muted" }, reasons.join("; "));
  return html("li", {}, link, why);
}

function findingGroup({ cause, count, leads }, open) {
  const summary = html("summary", {}, badge("neutral", wholeNumber(count)), cause);
  const list = html("ul", {}, leads.map(leadItem));
  if (count > leads.length) {
    const more = `And ${wholeNumber(count - leads.length)} more, in `;
    list.append(html("li", { class: "muted" }, more, html("a", { href: "#trials" }, "the list of trials"), "."));
  }
  return html("details", { open, "data-cause": cause }, summary, list);
}

function drawFindings() {
  const drawn = [...byId("causes").querySelectorAll("details")];
  const wasOpen = new Map(drawn.map((group) => [group.dataset.cause, group.open]));
  const groups = data.findings.map((group, index) => findingGroup(group, wasOpen.get(group.cause) ?? index === 0));
  if (!groups.length) groups.push(html("p", { class: "muted" }, "Nothing stands out."));
  if (data.moreFindings) groups.push(cutNotice(counted(data.moreFindings, "more cause"), "coder-eval triage --limit"));
  byId("causes").replaceChildren(...groups);
}
