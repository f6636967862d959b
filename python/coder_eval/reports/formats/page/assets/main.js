// Switches between the overview and trials as the address changes, so that every view can be linked to.

const SECTION_TITLES = { tasks: "Tasks", findings: "Read first", details: "Breakdowns", trials: "Trials" };

/** The link by which the reader left the overview: its target, and the id of the section that it is in. */
let lastExit = null;
/** The width that the overview was drawn at, or 0 if it has to be drawn again. */
let drawnWidth = 0;

async function route() {
  const trials = currentAddress().getAll("trial").join(" and ");
  document.title = [trials || SECTION_TITLES[currentSection()], data.title].filter(Boolean).join(" · ");
  if (isTrialAddress()) {
    await showTrialView();
  } else {
    showOverview();
  }
}

/** The link that has the target, among those in the element with that id. */
function findLink({ id, href }) {
  return [...byId(id).querySelectorAll("a")].find((link) => link.getAttribute("href") === href);
}

/** Where a link of the overview is, in a form that lasts when the overview is drawn again. */
function placeOf(link) {
  return { id: link.closest("#overview > *").id, href: link.getAttribute("href") };
}

function keepingFocus(redraw) {
  const focused = document.activeElement.closest("#overview a");
  const place = focused && placeOf(focused);
  redraw();
  if (place) findLink(place)?.focus({ preventScroll: true });
}

function drawOverview() {
  drawnWidth = byId("overview").clientWidth;
  drawTrend();
  drawPlots();
  drawMatrix();
  drawFindings();
  linkRuns();
}

function drawIfStale() {
  if (!byId("overview").hidden && drawnWidth !== byId("overview").clientWidth) drawOverview();
}

function showOverview() {
  const wasHidden = byId("overview").hidden;
  byId("overview").hidden = false;
  byId("trial").hidden = true;
  drawIfStale();
  syncMatrixWithAddress();

  const link = wasHidden && lastExit && findLink(lastExit);
  if (link) {
    link.focus();
  } else {
    byId(currentSection())?.scrollIntoView();
  }
}

/** A link to a section goes to that section, and not back to where the reader left another. */
function noteClick(event) {
  const link = event.target.closest("a");
  if (!link) return;
  const [section] = link.getAttribute("href").slice(1).split("&");
  if (link.closest("#overview")) {
    lastExit = placeOf(link);
  } else if (byId(section)?.closest("#overview") && lastExit?.id !== section) {
    lastExit = null;
  }
}

function handleShortcut(event) {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey) return;
  const inTrial = byId("overview").hidden;
  if (event.key === "Escape" && inTrial) location.hash = `#${lastExit?.id ?? "tasks"}`;
  if (event.key === "/" && !inTrial) {
    event.preventDefault();
    byId("search").focus();
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = dataset.theme ?? systemTheme;
  dataset.theme = theme === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem("theme", dataset.theme));
}

/** The theme has to outlast a reload, and the way to another run of a trend. */
function restoreTheme() {
  const theme = withStorage((storage) => storage.getItem("theme"));
  if (theme) document.documentElement.dataset.theme = theme;
}

/** A CI server may show the page in a sandbox, which has no storage. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

restoreTheme();
loadChosenRun();
startMatrix();
byId("theme").addEventListener("click", switchTheme);
addEventListener("click", noteClick);
addEventListener("keydown", handleShortcut);
addEventListener("resize", () => keepingFocus(drawIfStale));
addEventListener("hashchange", route);
route();
