// One replica's readings over the run, beside those of its host's others, with the faults marked.

const PLOTS = [
  { field: "celsius", title: "Temperature", unit: "°C" },
  { field: "watts", title: "Power", unit: "W" },
  { field: "step_ms", title: "Step time", unit: "ms" },
  { field: "forward_ms", title: "Its own forward pass", unit: "ms" },
];
const FRAME = { width: 320, height: 170, left: 42, right: 304, top: 18, bottom: 148 };
const TIME_STEPS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400];
const MOST_MARKS = 20;

// As [seconds, value]. A 0 stands for no reading.
const pointsOf = (record, field, end) =>
  (record?.[field] ?? [])
    .map((value, i) => [Math.min((i + 0.5) * record.seconds_per_point, end), value])
    .filter(([, value]) => value > 0);

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

const ticks = (step, end) =>
  Array.from({ length: Math.floor(end / step + 1e-9) + 1 }, (_, i) => i * step);

// The line breaks where readings were missing for much longer than is usual.
function pathOf(points, x, y) {
  const gaps = points.slice(1).map(([time], i) => time - points[i][0]);
  const usual = [...gaps].sort((a, b) => a - b)[Math.floor(gaps.length / 2)];
  const place = ([time, value]) => `${x(time).toFixed(1)} ${y(value).toFixed(1)}`;
  const part = (point, i) =>
    i === 0 || gaps[i - 1] > 5 * usual ? `M${place(point)}h0` : `L${place(point)}`;
  return points.map(part).join("");
}

// To the pointer, from left to right.
function nearestPoint(points, event, x) {
  const box = event.currentTarget.getBoundingClientRect();
  const distance = ([time]) =>
    Math.abs(x(time) - ((event.clientX - box.left) / box.width) * FRAME.width);
  return points.reduce((best, one) => (distance(one) < distance(best) ? one : best));
}

// `readout` has the summary, or under the pointer the words that `describe` gives the nearest point.
function plotAttributes({ title, summary, readout, points, x, describe }) {
  return {
    viewBox: `0 0 ${FRAME.width} ${FRAME.height}`,
    role: "img",
    "aria-label": `${title}: ${summary}`,
    onpointermove: (event) => setText(readout, describe(...nearestPoint(points, event, x))),
    onpointerleave: () => setText(readout, summary),
  };
}

function drawMark(finding, replica, x) {
  const own = finding.replicas.includes(replica) || finding.suspects.includes(replica);
  const at = x(finding.seconds);
  const mark = STATES[finding.severity === "ERROR" ? "FAILED" : "WARNING"].mark;
  return svg(
    "g",
    { class: `fault ${own ? "own" : ""}` },
    svg("title", {}, `${finding.summary}, after ${duration(finding.seconds)}`),
    svg("line", { x1: at, x2: at, y1: FRAME.top - 2, y2: FRAME.bottom }),
    svg("text", { x: at, y: FRAME.top - 6, "text-anchor": "middle" }, mark),
  );
}

function drawAxes(x, y, end, valueStep, highest) {
  const timeStep = TIME_STEPS.find((step) => end / step <= 4) ?? 3600 * roundStep(end / 4 / 3600);
  const label = (seconds) =>
    seconds >= 3600 && seconds % 3600 < 60 ? `${Math.floor(seconds / 3600)} h` : duration(seconds);
  return [
    ticks(valueStep, highest).map((value) => [
      svg("line", { class: "rule", x1: FRAME.left, x2: FRAME.right, y1: y(value), y2: y(value) }),
      svg("text", { x: FRAME.left - 5, y: y(value) + 4, "text-anchor": "end" }, figure(value)),
    ]),
    ticks(timeStep, end).map((time) =>
      svg("text", { x: x(time), y: FRAME.bottom + 16, "text-anchor": "middle" }, label(time)),
    ),
  ];
}

function drawPlot({ field, title, unit }, status, replica, records) {
  const marked = status.findings.filter((one) => one.seconds !== undefined).slice(0, MOST_MARKS);
  const end = Math.max(status.summary.seconds, ...marked.map((one) => one.seconds), 0.5);
  const own = pointsOf(
    records.find((one) => one.replica === replica),
    field,
    end,
  );
  const caption = (text) => el("figcaption", {}, el("b", {}, title), el("span", {}, text));
  if (!own.length) {
    const why = status.on_cpu && !field.endsWith("_ms") ? "Not read on the CPU." : "No readings.";
    return el("figure", { class: "empty", "data-plot": field }, caption(why));
  }
  const others = records
    .filter((one) => one.replica !== replica)
    .map((one) => pointsOf(one, field, end));
  const highestOf = (points) => Math.max(...points.map(([, value]) => value));
  const valueStep = roundStep(highestOf([own, ...others].flat()) / 4);
  const highest = Math.ceil(highestOf([own, ...others].flat()) / valueStep) * valueStep;
  const x = (time) => FRAME.left + ((FRAME.right - FRAME.left) * time) / end;
  const y = (value) => FRAME.bottom - ((FRAME.bottom - FRAME.top) * value) / highest;

  const summary = `last ${figure(own.at(-1)[1])}, highest ${figure(highestOf(own))} ${unit}`;
  const heading = caption(summary);
  const describe = (time, value) => `${figure(value)} ${unit} after ${duration(time)}`;
  const drawing = svg(
    "svg",
    plotAttributes({ title, summary, readout: heading.lastChild, points: own, x, describe }),
    drawAxes(x, y, end, valueStep, highest),
    others.map((points) => svg("path", { class: "other", d: pathOf(points, x, y) })),
    svg("path", { class: "own", d: pathOf(own, x, y) }),
    marked.map((finding) => drawMark(finding, replica, x)),
  );
  return el("figure", { "data-plot": field }, heading, drawing);
}

const drawPlots = (status, replica, records) =>
  PLOTS.map((plot) => drawPlot(plot, status, replica, records));
