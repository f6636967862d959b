// Switches between the overview and trials as the address changes, so that every view can be linked to.

let leftFrom = null;

async function route() {
  const address = location.hash;
  const names = new URLSearchParams(address.slice(1)).getAll("trial").slice(0, 2);
  const [overview, trial] = [byId("overview"), byId("trial")];
  if (!names.length) {
    const returning = overview.hidden;
    [overview.hidden, trial.hidden] = [false, true];
    if (returning && leftFrom && ["", "#tasks", leftFrom.address].includes(address)) leftFrom.link.focus();
    else byId(address.slice(1))?.scrollIntoView();
    return;
  }
  const content = await trialView(names);
  if (address !== location.hash) return;
  [overview.hidden, trial.hidden] = [true, false];
  trial.replaceChildren(...content);
  trial.focus();
  scrollTo(0, 0);
}

function onKey(event) {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape" && byId("overview").hidden) location.hash = "#tasks";
  if (event.key === "/" && !byId("overview").hidden) {
    event.preventDefault();
    byId("search").focus();
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
}

drawPlots();
startMatrix();
drawFindings();
byId("theme").addEventListener("click", switchTheme);
byId("overview").addEventListener("click", ({ target }) => {
  if (target.closest("a")) leftFrom = { link: target.closest("a"), address: location.hash };
});
addEventListener("keydown", onKey);
addEventListener("hashchange", route);
route();
