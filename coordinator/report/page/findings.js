// A finding, with its evidence, its experiments and its reproducer.

const MOST_NAMED = 12;

function nameAll(ids, status) {
  const link = (id) => {
    const replica = status.replicas[id];
    return (
      replica &&
      el("a", { href: runLink(status.run_id, id) }, `${replica.host} ${nameOfReplica(replica)}`)
    );
  };
  const rest = ids.length - MOST_NAMED;
  return [
    ids.slice(0, MOST_NAMED).map((id, i) => [i > 0 && "; ", link(id)]),
    rest > 0 && ` and ${number(rest)} more`,
  ];
}

function describeEvidence({ tensor, evidence }) {
  if (!evidence) return tensor;
  const value = (amount, bits) => (bits ? `${amount} (${bits})` : amount);
  const bits = evidence.differing_bits.length ? `; bit ${evidence.differing_bits.join(", ")}` : "";
  return (
    `${tensor}, element ${number(evidence.element)} (${evidence.type}) is ` +
    `${value(evidence.actual, evidence.actual_bits)}, not ${value(evidence.expected, evidence.expected_bits)}${bits}`
  );
}

function drawFile(key, name, text) {
  const href = `data:text/plain;charset=utf-8,${encodeURIComponent(text)}`;
  return details(key, name, el("a", { href, download: name }, `Save ${name}`), el("pre", {}, text));
}

function drawFinding(finding, position, status) {
  const state = finding.severity === "ERROR" ? "FAILED" : "WARNING";
  const { replicas, suspects, hosts, bystanders, experiments, reproducer } = finding;
  const when = [
    finding.workload && finding.workload + (finding.setting ? ` with ${finding.setting}` : ""),
    finding.cycle !== undefined && `cycle ${number(finding.cycle)}`,
    finding.seconds !== undefined && `after ${duration(finding.seconds)}`,
  ];
  const facts = [
    ["On", replicas.length > 0 && nameAll(replicas, status)],
    ["Among", suspects.length > 0 && nameAll(suspects, status)],
    ["Hosts", replicas.length + suspects.length === 0 && hosts.join(", ")],
    ["Parts", finding.parts?.join(", ")],
    ["SMs", finding.sms?.join(", ")],
    ["Unit", finding.unit],
    ["Rate", finding.rate > 0 && `1 call in ${number(Math.round(1 / finding.rate))}`],
    ["When", when.filter(Boolean).join(", ")],
    [
      "Cause",
      [el("b", {}, inWords(finding.cause)), finding.explanation && `. ${finding.explanation}`],
    ],
    ["Do this", finding.action],
    ["Next", finding.next_command && el("code", {}, finding.next_command)],
    ["Line", finding.line && el("code", {}, finding.line)],
    ["Stack", finding.stack?.length > 0 && el("pre", {}, finding.stack.join("\n"))],
    ["Passes with", finding.workarounds.join("; ")],
    ["Error", finding.error && el("code", {}, finding.error)],
    ["Wrong", describeEvidence(finding)],
    ["Conditions", finding.conditions.join(" ")],
    ["Only waited", bystanders.length > 0 && counted(bystanders.length, "replica")],
    [
      "Tried",
      experiments.length > 0 &&
        el(
          "ul",
          {},
          experiments.map((one) => el("li", {}, one.change, ": ", el("b", {}, one.outcome))),
        ),
    ],
    [
      "Smallest case",
      reproducer && [
        `${counted(reproducer.layers, "layer")} on ${counted(reproducer.replicas, "replica")}`,
        drawFile(`yaml-${position}`, `${reproducer.name}.yaml`, reproducer.workload),
        reproducer.script && drawFile(`py-${position}`, `${reproducer.name}.py`, reproducer.script),
      ],
    ],
  ];
  return el(
    "article",
    { class: `finding of-${state}` },
    badge(state, finding.kind),
    el("h3", {}, finding.summary),
    definitions(facts),
  );
}

function drawFindings(status) {
  const draw = (findings, first) => findings.map((one, i) => drawFinding(one, first + i, status));
  const none = isOver(status.summary) ? "None." : "None so far.";
  return [
    el("h2", {}, "Findings"),
    status.findings.length
      ? folded("findings", status.findings, 10, draw)
      : el("p", { class: "quiet" }, none),
  ];
}
