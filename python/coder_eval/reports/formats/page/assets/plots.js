// The interval plot, pass rate against cost, and the trend over runs.

const NAME_LENGTH = 32;
const signed = (number) => (number > 0 ? "+" : "") + short(number);
const TICK_LABELS = {
  points: (value) => signed(value * 100),
  score: signed,
  ratio: (value) => `${short(value)}×`,
  percent: (value) => `${short(value * 100)}%`,
};

const series = (name) => `series-${variantNames.indexOf(name) % 6}`;
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const label = (x, y, anchor, text, kind) => svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const tip = (mark) => svg("title", {}, `${mark.name}: ${mark.label}`);
const figure = (width, height, name, ...parts) =>
  svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": name }, parts);

/** Round ticks that span `low` to `high`, and the map from a value to a place between `from` and `to`. */
function axis(low, high, from, to) {
  const rough = (high - low || 1) / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step + 1e-9);
  const count = Math.max(Math.ceil(high / step - 1e-9) - first, 1);
  const ticks = Array.from({ length: count + 1 }, (_, index) => (first + index) * step);
  return { ticks, at: (value) => from + (Math.min(value / step - first, count) / count) * (to - from) };
}

function toneOf(plot, { interval: [low, high] }) {
  if (plot.even === undefined) return "series-1";
  const side = low > plot.even ? 1 : high < plot.even ? -1 : 0;
  return side === 0 ? "undecided" : side === plot.good ? "better" : "worse";
}

function intervalFigure(plot) {
  const row = plot.even === undefined ? 60 : Math.max(44, 216 / plot.marks.length);
  const left = 40 + 7 * Math.max(...plot.marks.map((mark) => shorten(mark.name, NAME_LENGTH).length));
  const bottom = plot.marks.length * row + 8;
  const ends = plot.marks.flatMap(({ value, interval: [low, high] }) => [low, Math.min(high, Math.abs(value) * 5 + 2)]);
  const range = plot.even === undefined ? [0, 1] : [Math.min(plot.even, ...ends), Math.max(plot.even, ...ends)];
  const x = axis(...range, left, 560);
  const grid = x.ticks.map((tick) => [
    line("grid", x.at(tick), 8, x.at(tick), bottom),
    label(x.at(tick), bottom + 18, "middle", TICK_LABELS[plot.unit](tick)),
  ]);
  const marks = plot.marks.map((mark, index) => {
    const y = 16 + row * (index + 0.5);
    return svg(
      "g",
      { class: toneOf(plot, mark) },
      tip(mark),
      label(0, y + 4, "start", shorten(mark.name, NAME_LENGTH), "name"),
      line("whisker", x.at(mark.interval[0]), y, x.at(mark.interval[1]), y),
      svg("circle", { cx: x.at(mark.value), cy: y, r: 6.5 }),
      label(Math.min(Math.max(x.at(mark.value), left + 60), 505), y - 13, "middle", mark.label, "figure"),
    );
  });
  const even = plot.even !== undefined && line("even", x.at(plot.even), 8, x.at(plot.even), bottom);
  const caption = {
    points: "Percentage points",
    score: "Difference in mean score",
    ratio: "Ratio on a typical task",
    percent: "Pass rate",
  };
  const footer = label((left + 560) / 2, bottom + 38, "middle", `${caption[plot.unit]}, with 95% intervals`);
  return figure(
    580,
    bottom + 42,
    plot.marks.map((mark) => `${mark.name}: ${mark.label}`).join("; "),
    grid,
    even,
    marks,
    footer,
  );
}

function intervalCard() {
  const [first] = data.intervals;
  if (!first.marks.length) return null;
  const holder = html("div");
  const buttons = data.intervals.map((plot) =>
    html("button", { type: "button", onclick: () => choose(plot) }, plot.title),
  );
  function choose(plot) {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", data.intervals[index] === plot));
    holder.replaceChildren(intervalFigure(plot));
  }
  choose(first);
  const title = first.even === undefined ? "Pass rate" : `Difference from ${data.baseline}`;
  const tabs = buttons.length > 1 && html("div", { class: "tabs" }, buttons);
  return html(
    "section",
    { class: "card", id: "intervals" },
    html("div", { class: "heading" }, html("h2", {}, title), tabs),
    holder,
  );
}

function rateAxis(right) {
  const y = axis(0, 1, 224, 12);
  const grid = y.ticks.map((tick) => [
    line("grid", 44, y.at(tick), right, y.at(tick)),
    label(36, y.at(tick) + 4, "end", TICK_LABELS.percent(tick)),
  ]);
  return { y, grid };
}

const ratePoint = (mark, x, y, ...more) =>
  svg(
    "g",
    { class: series(mark.name) },
    tip(mark),
    line("whisker", x, y.at(mark.interval[0]), x, y.at(mark.interval[1])),
    svg("circle", { cx: x, cy: y.at(mark.value), r: 6.5 }),
    more,
  );

/** Puts each name beside its point, as near as it can be without covering a point or a name. Null if it cannot. */
function namePlacer(points, right) {
  const taken = points.map(([x, y]) => ({ from: x - 8, to: x + 8, y }));
  const isFree = ({ from, to, y }) =>
    from > 44 &&
    to < right &&
    y > 6 &&
    y < 226 &&
    taken.every((box) => box.to <= from || to <= box.from || Math.abs(box.y - y) >= 16);
  return ([x, y], name) => {
    const width = 7.5 * name.length;
    const spot = [0, -16, 16, -32, 32, -48, 48]
      .flatMap((shift) => [
        { from: x + 10, to: x + 10 + width, y: y + shift, anchor: "start" },
        { from: x - 10 - width, to: x - 10, y: y + shift, anchor: "end" },
      ])
      .find(isFree);
    if (!spot) return null;
    taken.push(spot);
    return label(spot.anchor === "start" ? spot.from : spot.to, spot.y + 4, spot.anchor, name, "name tinted");
  };
}

function costCard() {
  const key = data.variants.some((variant) => variant.cost != null) ? "cost" : "seconds";
  const shown = data.variants.filter((variant) => variant.value != null && variant[key] != null);
  if (shown.length < 2) return null;
  const x = axis(0, Math.max(...shown.map((variant) => variant[key])) * 1.15, 44, 560);
  const { y, grid } = rateAxis(560);
  const spots = shown.map((variant) => [x.at(variant[key]), y.at(variant.value)]);
  const place = namePlacer(spots, 580);
  const points = shown.map((variant, index) =>
    ratePoint(variant, spots[index][0], y, place(spots[index], shorten(variant.name, NAME_LENGTH))),
  );
  const ticks = x.ticks.map((tick) =>
    label(
      x.at(tick),
      242,
      "middle",
      key === "cost"
        ? `$${tick.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 6 })}`
        : `${short(tick)} s`,
    ),
  );
  const title = `Pass rate against ${key === "cost" ? "cost" : "time"}`;
  const footer = label(
    302,
    262,
    "middle",
    `Mean ${key === "cost" ? "cost" : "time"} of a trial. Up and left is better`,
  );
  return html(
    "section",
    { class: "card", id: "cost" },
    html("h2", {}, title),
    figure(580, 266, title, grid, ticks, points, footer),
  );
}

function trendCard() {
  if (!data.trend.length) return null;
  const { y, grid } = rateAxis(1180);
  const width = 1136 / data.trend.length;
  const centre = (run) => 44 + width * (run + 0.5);
  const lines = variantNames.map((name, index) => {
    const nudge = (index - (variantNames.length - 1) / 2) * Math.min(10, width / variantNames.length / 2);
    const marks = data.trend.flatMap(({ marks }, run) =>
      marks.filter((mark) => mark.name === name).map((mark) => [mark, centre(run) + nudge]),
    );
    const path = svg("polyline", {
      class: `path ${series(name)}`,
      points: marks.map(([mark, x]) => `${x},${y.at(mark.value)}`).join(" "),
    });
    return [path, marks.map(([mark, x]) => ratePoint(mark, x, y))];
  });
  const every = Math.ceil(data.trend.length / 8);
  const runs = data.trend.map(
    ({ run }, index) => index % every === 0 && label(centre(index), 244, "middle", shorten(run, 20)),
  );
  const key = html(
    "p",
    { class: "key" },
    variantNames.map((name) => html("span", {}, dot(series(name)), name)),
  );
  const heading = html("div", { class: "heading" }, html("h2", {}, "Pass rate by run"), key);
  return html(
    "section",
    { class: "card wide", id: "trend" },
    heading,
    figure(1190, 250, "Pass rate by run", grid, lines, runs),
  );
}

function drawPlots() {
  fill(byId("plots"), {}, [intervalCard(), costCard(), trendCard()]);
}
