// The first page of a report, for whoever signs. Its lists are cut until it fits one sheet of paper.

// Letter is the shorter paper, and has 255 mm between the margins.
const SHEET_PIXELS = (246 / 25.4) * 96;
const MOST_SHEET_ROWS = 64;
const LONGEST_NAME = 70;

const STANDINGS = {
  WHOLE: ["PASSED", "I accept the hosts that this report lists as accepted."],
  PART: ["WARNING", "I accept only the hosts that this report lists as accepted."],
  NONE: ["FAILED", "I have seen that this run accepts no host."],
  VOID: ["UNTESTED", "I have seen that this run is not an acceptance of any host."],
};
const HOST_GROUPS = {
  accepted: "Accepted",
  passed: "Passed, but not accepted",
  rejected: "Rejected",
  untested: "Untested",
  left_out: "Left out by the service",
};

const rangesOnSheet = (rows) => Math.ceil(rows / 2);
const clamped = (...children) => el("div", { class: "clamped" }, children);

// The first `most` items as `draw` shows them, and how many it has left for later.
function cutList(items, most, draw) {
  const rest = items.length - most;
  return [
    draw(items.slice(0, most)),
    rest > 0 && el("p", { class: "rest" }, `${number(rest)} more on the following pages.`),
  ];
}

const bullets = (lines) =>
  el(
    "ul",
    {},
    lines.map((line) => el("li", {}, clamped(line))),
  );

const cutName = (name) => (name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name);

function drawHostGroups(signOff, most) {
  const whole = most === Infinity;
  const row = ([group, label]) => {
    const hosts = signOff[group];
    const ranges = signOff.ranges[group];
    const rest = ranges.slice(most).reduce((sum, range) => sum + range.count, 0);
    const names = ranges.slice(0, most).map(({ text }) => (whole ? text : cutName(text)));
    const optional = group === "passed" || group === "left_out";
    return (
      (hosts.length > 0 || !optional) && [
        el("dt", {}, label),
        el("dd", { class: "count", "data-group": group }, number(hosts.length)),
        el("dd", {}, names.join(", "), rest > 0 && ` and ${number(rest)} more`),
      ]
    );
  };
  return el("dl", { class: "groups" }, Object.entries(HOST_GROUPS).map(row));
}

function drawParts(parts) {
  const row = (one) => [
    el("b", {}, one.service),
    clamped(one.host),
    [clamped(one.slot || "the host"), one.pci && el("small", {}, one.pci)],
    one.device && [
      clamped(one.model),
      el("small", {}, one.serial ? `Serial ${one.serial}` : one.device),
    ],
    clamped(one.why),
  ];
  return el(
    "div",
    { class: "parts" },
    table(["Do this", "Host", "Slot", "Board", "Why"], parts.map(row)),
  );
}

function drawPromises(promises) {
  const words = { PASS: "met", FAIL: "missed", INCONCLUSIVE: "open" };
  const row = (one) => [
    clamped(one.what),
    clamped(one.promised),
    clamped(one.measured),
    badge(stateOfVerdict[one.verdict], words[one.verdict]),
  ];
  return el(
    "div",
    { class: "promises" },
    table(["Criterion", "Promised", "Measured", "Result"], promises.map(row)),
  );
}

function drawSheetFacts({ version, command_line, sign_off }, run) {
  const began = run.started ?? run.submitted;
  const facts = [
    ["Run", `${run.run_id}, verdict ${run.verdict}, Shakedown ${version}`],
    ["Time", `${began ? `${timeOf(began, true)}, for ` : ""}${duration(run.seconds)}`],
    ["Burn-in", run.schedule && describeSchedule(run)],
    ["Tested", [run.title, sign_off.hardware].filter(Boolean).join(": ")],
    ["Command", command_line && el("code", {}, command_line)],
  ];
  return definitions(facts.map(([name, value]) => [name, value && clamped(value)]));
}

// Each list gets its share of `rows`.
function drawSheet(about, run, rows) {
  const signOff = about.sign_off;
  const { standing, headline, caveats, parts, errors, warnings, promises, not_covered } = signOff;
  const [state, statement] = STANDINGS[standing];
  const share = (part) => Math.ceil(rows * part);
  const met = promises.filter((one) => one.verdict === "PASS").length;
  return [
    el("p", { class: "kicker" }, "Shakedown: the result of a hardware test"),
    el("h1", { class: `headline of-${state}` }, headline),
    caveats.length > 0 && cutList(caveats.map(asSentence), share(0.2), bullets),
    drawSheetFacts(about, run),
    el("h2", {}, "Hosts"),
    drawHostGroups(signOff, rangesOnSheet(rows)),
    el("h2", {}, "Parts to replace or service"),
    parts.length ? cutList(parts, share(1), drawParts) : el("p", {}, "The run names none."),
    errors.length > 0 && [
      el("h2", {}, "Errors that name no faulty part"),
      cutList(errors, share(0.3), bullets),
    ],
    warnings > 0 &&
      el("p", { class: "rest" }, `The following pages also have ${counted(warnings, "warning")}.`),
    el(
      "h2",
      {},
      "Promised against measured",
      promises.length > 0 && el("span", {}, `${number(met)} of ${number(promises.length)} met`),
    ),
    promises.length
      ? cutList(promises, Math.max(share(0.4), Math.min(promises.length - met, rows)), drawPromises)
      : el("p", {}, "The run had no criteria, and measured no speed that has a known floor."),
    el("h2", {}, "Not covered"),
    not_covered.length
      ? cutList(not_covered, share(0.25), bullets)
      : el("p", {}, "The run lists nothing."),
    el(
      "footer",
      {},
      el("p", {}, statement),
      ["Name", "Date", "Signature"].map((label) => el("div", {}, label)),
    ),
  ];
}

// Fonts differ, so it lays the sheet out as for paper, and measures it.
function rowsThatFit(about, run) {
  const paper = el("article", { class: "sheet paper" });
  document.body.append(paper);
  let [fitting, tooMany] = [1, MOST_SHEET_ROWS + 1];
  while (tooMany - fitting > 1) {
    const rows = (fitting + tooMany) >> 1;
    paper.replaceChildren();
    fill(paper, {}, drawSheet(about, run, rows));
    if (paper.offsetHeight <= SHEET_PIXELS) fitting = rows;
    else tooMany = rows;
  }
  paper.remove();
  return fitting;
}

// The sheet, and for the following pages the two lists that only it has, if it has cut them.
function drawSignOff(about, summary, showDetails) {
  const signOff = about.sign_off;
  const run = { ...summary, started: about.started };
  signOff.ranges = Object.fromEntries(
    Object.keys(HOST_GROUPS).map((group) => [group, hostRanges(signOff[group])]),
  );
  const rows = rowsThatFit(about, run);
  const buttons = el(
    "p",
    { class: "buttons unprinted" },
    el("button", { onclick: showDetails }, "Go to the details"),
    el("button", { onclick: () => print() }, "Print"),
  );
  const hostsAreCut = Object.values(signOff.ranges).some(
    (one) => one.length > rangesOnSheet(rows) || one.some(({ text }) => text.length > LONGEST_NAME),
  );
  return {
    sheet: [buttons, el("article", { class: "sheet" }, drawSheet(about, run, rows))],
    lists: [
      hostsAreCut &&
        el("section", {}, el("h2", {}, "All hosts"), drawHostGroups(signOff, Infinity)),
      signOff.parts.length > rows &&
        el(
          "section",
          {},
          el("h2", {}, "All parts to replace or service"),
          folded("parts", signOff.parts, 50, drawParts),
        ),
    ],
  };
}
