// What the pages of the fleet, of a host and of a device share.

const FLEET_STATES = {
  GOOD: ["PASSED", "good"],
  SUSPECT: ["SUSPECT", "suspect"],
  BAD: ["FAILED", "bad"],
  IN_REPAIR: ["WARNING", "in repair"],
};
const SOURCES = {
  RUN: "a run",
  HEALTH: "the health check",
  TREND: "the trend of its speeds",
  OPERATOR: "an operator",
};
const HANDOFFS = {
  TAKEN_OUT: "taken out",
  WITHHELD: "not taken out, because of the limit",
  FAILED: "failed, and will be tried again",
  LEFT_ALONE: "left alone",
};
// These pages change slowly, and their answers are large.
const FLEET_POLL_MS = 3000;

const fleetBadge = (state) => badge(...FLEET_STATES[state]);
const isGood = (one) => one.state === "GOOD";
const slotOf = ({ device, index }) =>
  device.startsWith("cpu:") ? "CPU" : index === undefined ? "GPU" : `GPU ${index}`;
const linkToHost = (host) => el("a", { href: hostLink(host) }, host);
const linkToRun = (id) => id && el("a", { href: runLink(id), class: "id" }, id);
const linkToDevice = (device, text = `${device.host} ${slotOf(device)}`) =>
  el("a", { href: deviceLink(device.device) }, text);
const offenderNote = (one) =>
  one.repeat_offender && `Repeat offender: bad ${counted(one.fault_count, "time")}.`;

const drawReason = (one) =>
  !isGood(one) &&
  el(
    "p",
    { class: "alert" },
    asSentence(`${FLEET_STATES[one.state][1]} since ${timeOf(one.since)}`),
    " ",
    one.reason,
  );

// 0.93 as "−7%".
function changeOf(ratio) {
  if (!Number.isFinite(ratio)) return "";
  const percent = Math.round(100 * (ratio - 1));
  return `${percent > 0 ? "+" : percent < 0 ? "−" : ""}${Math.abs(percent)}%`;
}

const drawHandoff = ({ target, state, detail }) =>
  el(
    "p",
    { class: state === "TAKEN_OUT" ? undefined : "loud" },
    `${target}: ${HANDOFFS[state]}`,
    detail && el("span", { class: "quiet" }, ` (${detail})`),
  );

function describeRetest({ kind, on_gpu, with_another_host }) {
  const needs = [
    kind && `with a ${kind} workload`,
    on_gpu && "on the GPU",
    with_another_host && "together with another host",
  ];
  return ["A run that passes", needs.filter(Boolean).join(", ")].join(" ").trim();
}

// `device` is given where the page does not say whose concern it is.
function drawConcern(concern, device) {
  const { state, source, reason, since, run_id, finding, retest } = concern;
  return el(
    "article",
    { class: `finding concern of-${state === "BAD" ? "FAILED" : "WARNING"}` },
    fleetBadge(state),
    el("h3", {}, reason),
    definitions([
      ["Device", device && linkToDevice(device, slotOf(device))],
      ["Since", timeOf(since, true)],
      ["From", run_id ? ["run ", linkToRun(run_id)] : SOURCES[source]],
      ["Finding", finding && `${finding.kind}, cause ${inWords(finding.cause)}`],
      ["Error", finding?.error && el("code", {}, finding.error)],
      ["Wrong", finding && describeEvidence(finding)],
      ["SMs", finding?.sms.join(", ")],
      ["Unit", finding?.unit],
      ["Rate", finding?.rate > 0 && `1 call in ${number(Math.round(1 / finding.rate))}`],
      ["Do this", finding?.action],
      ["Ends with", retest && describeRetest(retest)],
      ["Provisional", concern.provisional && "The cause may still turn out to be software."],
      ["Injected", concern.injected && el("b", {}, "The run had a fault injected on purpose.")],
    ]),
  );
}

// Without `devices` they are all one device's.
function drawEvents(events, devices) {
  const byId = new Map(devices?.map((one) => [one.device, one]));
  const drawSubject = (event) => {
    const device = byId.get(event.device);
    const stayed = device?.host === event.host && !device.removed;
    return linkToDevice(event, stayed ? slotOf(device) : device?.serial || "a device");
  };
  const row = (one) => [
    timeOf(one.time),
    [one.host && linkToHost(one.host), devices && one.device && [", ", drawSubject(one)]],
    one.kind === "STATE" ? fleetBadge(one.state) : one.kind === "MOVE" ? "moved" : "scheduler",
    [one.text, one.run_id && [" (", linkToRun(one.run_id), ")"]],
  ];
  const draw = (some) => table(["Time", "Where", "Change", "What happened"], some.map(row));
  return events.length ? folded("events", events, 15, draw) : el("p", { class: "quiet" }, "None.");
}

// A control character would act when it is pasted, so it becomes an escape of bash and zsh.
function shellWord(text) {
  if (/^[\w./:,=+@%-]+$/.test(text)) return text;
  if (!/[\0-\x1f\x7f]/.test(text)) return `'${text.replaceAll("'", "'\\''")}'`;
  const escape = (letter) => `\\x${letter.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return `$'${text.replace(/[\0-\x1f\x7f'\\]/g, escape)}'`;
}

// The page only reads, so it shows what to type. `host` is empty if there is none to retest.
function drawCommands(name, state, host) {
  const mark = (to) =>
    name.startsWith("-")
      ? `shakedown fleet --mark ${to} --reason TEXT -- ${shellWord(name)}`
      : `shakedown fleet ${shellWord(name)} --mark ${to} --reason TEXT`;
  const retest = `shakedown submit acceptance --hosts${host.startsWith("-") ? "=" : " "}${shellWord(host)}`;
  const commands = [
    ["Retest", host && retest],
    ["Clear", state !== "GOOD" && mark("good")],
    ["Mark suspect", state === "GOOD" && mark("suspect")],
    ["Mark bad", state !== "BAD" && mark("bad")],
    ["Mark in repair", state !== "IN_REPAIR" && mark("repair")],
  ];
  return el(
    "section",
    { id: "commands", class: "unprinted" },
    el("h2", {}, "Commands"),
    definitions(commands.map(([label, text]) => [label, text && el("code", {}, text)])),
  );
}

const titled = (id, title, ...children) => el("section", { id }, el("h2", {}, title), children);
