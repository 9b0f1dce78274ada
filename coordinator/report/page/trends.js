// A device's speeds, heat and error counters over time, against the fleet and its own past.

const HEAT = { max_celsius: "Hottest", max_memory_celsius: "Hottest memory" };
const COUNTERS = {
  ecc_corrected: "Corrected ECC errors",
  ecc_uncorrected: "Uncorrected ECC errors",
  remapped_rows: "Remapped rows",
  pcie_replays: "PCIe replays",
  nvlink_errors: "NVLink errors",
};
const FIRST_VALUES = 20; // As for Trend.against_past.
const DAY_SECONDS = 86400;

const trendPoints = (times, values) =>
  times.map((time, i) => [time, values[i]]).filter(([, value]) => Number.isFinite(value));

const shortFigure = (value) =>
  value.toLocaleString("en-US", {
    notation: value >= 1e4 ? "compact" : "standard",
    maximumSignificantDigits: 4,
  });

// Round values around these. Speeds and heat do not start at 0, or no decline would show; but they
// span at least a fifth, or noise would look like one.
function valueTicks(values, fromZero) {
  const highest = values.reduce((a, b) => Math.max(a, b));
  const lowest = fromZero ? 0 : values.reduce((a, b) => Math.min(a, b));
  const slack = fromZero ? 0 : Math.max(0, 0.2 * highest - (highest - lowest)) / 2;
  const step = roundStep(Math.max((highest - lowest + 2 * slack) / 5, fromZero ? 1 : 1e-9));
  const first = Math.max(0, Math.floor((lowest - slack) / step));
  const count = Math.max(1, Math.ceil((highest + slack) / step) - first);
  return Array.from({ length: count + 1 }, (_, i) => (first + i) * step);
}

function drawTimeAxis([first, last], x) {
  const format =
    last - first < 2 * DAY_SECONDS
      ? { hour: "2-digit", minute: "2-digit" }
      : {
          year: last - first > 180 * DAY_SECONDS ? "numeric" : undefined,
          month: "short",
          day: "numeric",
        };
  return ["start", "middle", "end"].map((anchor, i) => {
    const time = first + (i * (last - first)) / 2;
    const label = new Date(1000 * time).toLocaleString(undefined, format);
    return svg("text", { x: x(time), y: FRAME.bottom + 16, "text-anchor": anchor }, label);
  });
}

function drawEventMark(event, x) {
  const at = x(Date.parse(event.time) / 1000);
  const moved = event.kind === "MOVE";
  return svg(
    "g",
    { class: `fault ${moved ? "" : "own"}` },
    svg("title", {}, `${timeOf(event.time)}: ${event.text}`),
    svg("line", { x1: at, x2: at, y1: FRAME.top - 2, y2: FRAME.bottom }),
    svg(
      "text",
      { x: at, y: FRAME.top - 6, "text-anchor": "middle" },
      moved ? "→" : STATES[FLEET_STATES[event.state][0]].mark,
    ),
  );
}

function describeTrend(trend, last) {
  if (!trend.workload)
    return `last ${number(Math.round(last))}${trend.metric in HEAT ? " °C" : ""}`;
  const parts = [
    `last ${figure(last)}`,
    trend.against_fleet !== undefined && `fleet ${changeOf(trend.against_fleet)}`,
    trend.against_past !== undefined && `its past ${changeOf(trend.against_past)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

// All plots of a device have the same `span` of time, so that they can be read side by side.
function drawTrend(trend, { span, marks, since }) {
  const own = trendPoints(trend.times, trend.values);
  const fleet = trendPoints(trend.times, trend.fleet).filter(([, value]) => value > 0);
  const counting = own.filter(([time]) => time >= since);
  const first = counting.slice(0, Math.min(FIRST_VALUES, counting.length >> 1));
  const past =
    trend.against_past !== undefined &&
    first.reduce((sum, [, value]) => sum + value, 0) / first.length;
  const isCounter = !trend.workload && !(trend.metric in HEAT);
  const levels = valueTicks(
    [...own, ...fleet].map(([, value]) => value),
    isCounter,
  );
  const x = (time) =>
    FRAME.left + ((FRAME.right - FRAME.left) * (time - span[0])) / (span[1] - span[0]);
  const y = (value) =>
    FRAME.bottom - ((FRAME.bottom - FRAME.top) * (value - levels[0])) / (levels.at(-1) - levels[0]);
  const line = (points) =>
    points
      .map(([time, value], i) => {
        const [left, top] = [x(time).toFixed(1), y(value).toFixed(1)];
        return i === 0 ? `M${left} ${top}h0` : isCounter ? `H${left}V${top}` : `L${left} ${top}`;
      })
      .join("");

  const title = trend.workload
    ? `${trend.workload}.${trend.metric}`
    : (HEAT[trend.metric] ?? COUNTERS[trend.metric] ?? trend.metric);
  const summary = describeTrend(trend, own.at(-1)[1]);
  const readout = el("span", {}, summary);
  const describe = (time, value) => `${figure(value)} on ${timeOf(1000 * time)}`;
  const across = { x1: FRAME.left, x2: FRAME.right };
  const drawing = svg(
    "svg",
    plotAttributes({ title, summary, readout, points: own, x, describe }),
    levels.map((value) => [
      svg("line", { class: "rule", ...across, y1: y(value), y2: y(value) }),
      svg("text", { x: FRAME.left - 5, y: y(value) + 4, "text-anchor": "end" }, shortFigure(value)),
    ]),
    drawTimeAxis(span, x),
    svg("path", { class: "own", d: line(own) }),
    fleet.length > 0 && svg("path", { class: "median", d: line(fleet) }),
    past > 0 &&
      svg("path", {
        class: "past",
        d: line([counting[0], own.at(-1)].map(([time]) => [time, past])),
      }),
    svg("circle", { class: "last", cx: x(own.at(-1)[0]), cy: y(own.at(-1)[1]), r: 2.5 }),
    marks.map((event) => drawEventMark(event, x)),
  );
  const decline =
    trend.percent_a_week !== undefined &&
    el("b", { class: "loud" }, ` loses ${Math.abs(trend.percent_a_week).toFixed(1)}% a week`);
  const caption = el("figcaption", {}, el("b", {}, title, decline), readout);
  return el("figure", { class: "trend", "data-trend": trend.metric }, caption, drawing);
}

function drawTrends(device, events) {
  const trends = device.trends.filter((one) => trendPoints(one.times, one.values).length > 0);
  if (!trends.length)
    return titled("speeds", "Over time", el("p", {}, "Nothing was measured yet."));
  const marks = events
    .filter((one) => one.device && (one.kind === "MOVE" || (one.kind === "STATE" && !isGood(one))))
    .slice(0, MOST_MARKS);
  const marked = marks.map((one) => Date.parse(one.time) / 1000);
  const first = Math.min(...trends.map((one) => one.times[0]));
  const last = Math.max(...trends.map((one) => one.times.at(-1)), ...marked);
  const frame = {
    span: [Math.min(first, last - 120), last],
    marks: marks.filter((one, i) => marked[i] >= first),
    since: device.trends_since ? Date.parse(device.trends_since) / 1000 : 0,
  };
  const plots = (some) =>
    el(
      "div",
      { class: "plots" },
      some.map((one) => drawTrend(one, frame)),
    );
  const worst = (one) =>
    Math.min(one.against_fleet ?? 1, one.against_past ?? 1) - (one.percent_a_week ? 10 : 0);
  const speeds = trends.filter((one) => one.workload).sort((a, b) => worst(a) - worst(b));
  const readings = trends.filter((one) => !one.workload);
  const isZero = (one) => one.metric in COUNTERS && one.values.every((value) => !(value > 0));
  const zeros = readings.filter(isZero).map((one) => COUNTERS[one.metric]);
  const key = el(
    "p",
    { class: "key quiet" },
    el("span", { class: "own" }, "this device"),
    el("span", { class: "median" }, "the fleet's median for its model"),
    el("span", { class: "past" }, "its own first speeds"),
    `Older points are means of several runs.${frame.marks.length ? " An upright line marks an event." : ""}`,
  );
  return [
    speeds.length > 0 &&
      titled("speeds", "Speeds, the worst first", key, folded("speeds", speeds, 12, plots)),
    readings.length > 0 &&
      titled(
        "readings",
        "Heat and error counters",
        speeds.length === 0 && key,
        plots(readings.filter((one) => !isZero(one))),
        zeros.length > 0 && el("p", {}, `Always 0: ${zeros.join(", ")}.`),
      ),
  ];
}
