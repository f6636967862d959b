// Replaces what the page is about: with an earlier run of a trend, or with the newer state of a live run.

/** Each element of the fragment names the part of the page that its children go into. */
function loadParts(fragment) {
  const boxesIn = (part) => [...byId(part.dataset.part).querySelectorAll(".scroll")];
  const changed = [...fragment.children].filter((part) => byId(part.dataset.part).innerHTML !== part.innerHTML);
  // All the positions are read before anything changes, since each read after a change lays the page out again.
  const positions = changed.map((part) => boxesIn(part).map((box) => [box.scrollLeft, box.scrollTop]));
  changed.forEach((part, partIndex) => {
    byId(part.dataset.part).replaceChildren(...part.childNodes);
    boxesIn(part).forEach((box, index) => {
      const position = positions[partIndex][index];
      if (position?.some(Boolean)) box.scrollTo(...position);
    });
  });
  setData(JSON.parse(byId("data").textContent));
}

/** The rest of the query is kept, since it may be what gives access to the page. */
function runLink(name) {
  const query = new URLSearchParams(location.search);
  query.set("run", name);
  return `?${query}`;
}

function linkRuns() {
  for (const link of document.querySelectorAll("a[data-run]")) link.href = runLink(link.dataset.run);
}

function loadChosenRun() {
  const name = new URLSearchParams(location.search).get("run");
  const template = [...document.querySelectorAll("template")].find((each) => each.dataset.run === name);
  if (template) loadParts(template.content);
}
