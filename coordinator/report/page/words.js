// How states, numbers and times are written. Every state has a mark and a word beside its colour.

// From the best to the worst.
const STATES = {
  RUNNING: { mark: "·", word: "running" },
  PASSED: { mark: "✓", word: "passed" },
  UNTESTED: { mark: "–", word: "untested" },
  WARNING: { mark: "!", word: "warning" },
  SUSPECT: { mark: "?", word: "suspect" },
  FAILED: { mark: "✕", word: "failed" },
};
const STATE_NAMES = Object.keys(STATES);
const badness = (state) => STATE_NAMES.indexOf(state);
const inTrouble = (state) => badness(state) >= badness("WARNING");
const stateOfVerdict = { PASS: "PASSED", FAIL: "FAILED", INCONCLUSIVE: "UNTESTED" };

const badge = (state, text = STATES[state].word) =>
  el(
    "span",
    { class: `badge ${state}` },
    el("span", { "aria-hidden": "true" }, STATES[state].mark),
    " ",
    text,
  );

const isOver = (run) => run.state !== "QUEUED" && run.state !== "RUNNING";
const isPaused = (run) => run.state === "QUEUED" && run.schedule?.served_seconds > 0;

// Until a run ends, INCONCLUSIVE only says that it has not.
function runBadge(run) {
  const state = isPaused(run) ? "paused" : run.state.toLowerCase();
  if (!isOver(run) && run.verdict === "INCONCLUSIVE")
    return badge(isPaused(run) ? "WARNING" : "RUNNING", state);
  const text = run.state === "FINISHED" ? run.verdict : `${run.verdict}, ${state}`;
  return badge(stateOfVerdict[run.verdict], text);
}

const number = (value) => Number(value).toLocaleString("en-US");
const figure = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const inWords = (name) => name.toLowerCase().replaceAll("_", " ");
const asSentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;

const TO_THE_MINUTE = {
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
};
const TIME_FORMATS = [undefined, "short"].map(
  (timeZoneName) => new Intl.DateTimeFormat(undefined, { ...TO_THE_MINUTE, timeZoneName }),
);
// What is printed goes to other places, and needs the zone.
const timeOf = (time, withZone = false) =>
  time ? TIME_FORMATS[Number(withZone)].format(new Date(time)) : "";

// As Slurm writes them: node1, node2, node3 and node7 give "node[1-3]" and "node7".
function hostRanges(hosts) {
  const ranges = [];
  for (const host of [...hosts].sort(new Intl.Collator("en", { numeric: true }).compare)) {
    const [, stem, digits, end] = /^(.*?)(\d{1,9})(\D*)$/s.exec(host) ?? [];
    const range = ranges.at(-1);
    if (digits && range?.next === host) {
      range.text = `${stem}[${range.first}-${digits}]${end}`;
      range.count += 1;
    } else {
      ranges.push({ text: host, first: digits, count: 1 });
    }
    ranges.at(-1).next =
      digits && stem + String(Number(digits) + 1).padStart(digits.length, "0") + end;
  }
  return ranges;
}

function nameOfReplica({ index, replica, shared }) {
  if (index === undefined) return `replica ${replica}`;
  return shared ? `GPU ${index}, replica ${replica}` : `GPU ${index}`;
}

// Adds what the names and the readings need to know of the whole run.
function annotate(status) {
  const sharers = new Map();
  for (const { device } of status.replicas) sharers.set(device, (sharers.get(device) ?? 0) + 1);
  for (const replica of status.replicas) {
    replica.shared = sharers.get(replica.device) > 1;
    replica.ended = isOver(status.summary);
  }
  return status;
}

function duration(seconds) {
  if (seconds < 10) return `${Math.round(seconds * 10) / 10} s`;
  if (seconds < 100) return `${Math.round(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60)
    return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  const rest = Math.floor(seconds % 60);
  return minutes < 10 && rest > 0 ? `${minutes} min ${rest} s` : `${minutes} min`;
}

function progressOf(run) {
  const total = run.total_steps ? ` of ${number(run.total_steps)}` : "";
  const steps = run.steps ? `, ${number(run.steps)}${total} steps checked` : "";
  return `${run.workload ? `${run.workload}: ` : ""}${run.phase || "starting"}${steps}`;
}

function readingsOf(replica) {
  const readings = [];
  const kind = replica.ended ? "max " : "";
  if (replica.celsius !== undefined) readings.push(`${kind}${replica.celsius} °C`);
  if (replica.watts !== undefined) readings.push(`${kind}${replica.watts} W`);
  if (replica.step_ms !== undefined) readings.push(`${figure(replica.step_ms)} ms`);
  return readings.length ? readings : [counted(replica.steps, "step")];
}

const storageAlert = (error) =>
  error && el("p", { class: "alert", role: "alert" }, `Runs are not being saved: ${error}`);
