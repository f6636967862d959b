// All that the reader chose is in the address, as in "#tasks&show=failing", so that a link, a reload and Back keep it.

const currentAddress = () => new URLSearchParams(location.hash.slice(1));

/** The name with no value that starts the address, or "" if there is none. */
function currentSection() {
  const [first] = location.hash.slice(1).split("&");
  return first.includes("=") ? "" : first;
}

/** An address from a section and pairs of a name and a value. Empty values are left out. */
function addressOf(section, pairs) {
  const parts = section ? [section] : [];
  for (const [name, value] of pairs) {
    if (value) parts.push(`${name}=${encodeURIComponent(value).replaceAll("%2F", "/")}`);
  }
  return `#${parts.join("&")}`;
}

const trialLink = (...names) => addressOf("", names.map((name) => ["trial", name]));

/** Writes the values into the address, with no new entry in the history and no `hashchange`. */
function keepInAddress(section, values) {
  const pairs = new Map([...currentAddress(), ...Object.entries(values)]);
  history.replaceState(history.state, "", addressOf(section, pairs));
}
