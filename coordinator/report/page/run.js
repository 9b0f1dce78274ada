// The page of one run.

const MOST_NEIGHBOURS = 15;

function drawWorkloads(status) {
  const idle = isOver(status.summary) || isPaused(status.summary);
  const current = idle ? undefined : status.workloads.find((one) => !one.seconds);
  const state = (one) => {
    if (one.seconds || isOver(status.summary))
      return badge(stateOfVerdict[one.verdict], one.verdict);
    return one === current && status.replicas.length
      ? badge("RUNNING")
      : el("span", { class: "quiet" }, "to come");
  };
  const speeds = [
    ["step_ms", "ms a step"],
    ["tflops", "TFLOP/s"],
    ["peak_percent", "% of the peak"],
    ["tokens_per_second", "tokens/s"],
    ["exposed_ms", "ms of exposed communication"],
    ["scaling_percent", "% of one host's speed"],
    ["memory_gbps", "GB/s of memory"],
    ["busbw_gbps", "GB/s bus bandwidth"],
    ["h2d_gbps", "GB/s in"],
    ["d2h_gbps", "GB/s out"],
    ["p2p_gbps", "GB/s to a peer"],
    ["watts", "W"],
  ];
  const compared = status.workloads.some((one) => one.measurements.length > 0);
  const drawRatio = ({ metric, path, value, expected, ratio }) =>
    el(
      "div",
      {},
      el("b", {}, ratio.toFixed(2)),
      ` ${metric} ${figure(value)} of ${figure(expected)}${path ? ` (${path})` : ""}`,
    );
  const row = (one) => [
    one.name + (one.setting ? ` with ${one.setting}` : ""),
    state(one),
    number(one.steps),
    one.seconds > 0 && duration(one.seconds),
    speeds
      .filter(([field]) => one[field] >= 0.01)
      .map(([field, unit]) => `${figure(one[field])} ${unit}`)
      .join(", "),
    ...(compared ? [one.measurements.map(drawRatio)] : []),
  ];
  const heads = ["Workload", "Verdict", "Steps", "Time", "Speed"];
  const draw = (workloads) =>
    table(compared ? [...heads, "Lowest, of expected"] : heads, workloads.map(row));
  return [el("h2", {}, "Workloads"), folded("workloads", status.workloads, 40, draw)];
}

function drawRemarks(lists) {
  const draw = (lines) =>
    el(
      "ul",
      {},
      lines.map((line) => el("li", {}, line)),
    );
  return Object.entries(lists).map(
    ([title, lines]) =>
      lines.length > 0 && el("section", {}, el("h2", {}, title), folded(title, lines, 12, draw)),
  );
}

function drawLeftOut(hosts, live) {
  const row = (one) => [live ? linkToHost(one.host) : one.host, number(one.gpus), one.reason];
  const draw = (some) => table(["Host", "GPUs", "Why"], some.map(row));
  return (
    hosts.length > 0 && [el("h2", {}, "Left out by the service"), folded("out", hosts, 10, draw)]
  );
}

class RunPage {
  constructor(source, id) {
    Object.assign(this, { source, id });
    this.grid = new Grid((replica) => {
      location.hash = runLink(id, replica);
    });
    this.parts = {
      sheet: el("div", { id: "sign-off" }),
      title: el("div", { id: "title", tabindex: -1 }),
      facts: el("p", { class: "quiet" }),
      schedule: el("p", { id: "schedule" }),
      progress: el("p", { id: "progress" }),
      alerts: el("div", { "aria-live": "polite" }),
      findings: el("section", { id: "findings" }),
      name: el("header"),
      plots: el("div", { class: "plots" }),
      log: el("div"),
      leftOut: el("section", { id: "left-out" }),
      pauses: el("section", { id: "pauses" }),
      links: el("section", { id: "links" }),
      workloads: el("section", { id: "workloads" }),
      criteria: el("section", { id: "criteria" }),
      remarks: el("div", { id: "remarks" }),
      lists: el("div", { id: "whole-lists" }),
    };
    const parts = (...names) => names.map((name) => this.parts[name]);
    this.detail = el("section", { id: "replica", hidden: "" }, parts("name", "plots", "log"));
    this.root = el(
      "div",
      {},
      parts("sheet", "title", "facts", "schedule", "progress", "alerts"),
      el("div", { class: "columns" }, this.grid.root, parts("findings"), this.detail),
      parts("leftOut", "pauses", "lists", "links", "workloads", "criteria", "remarks"),
    );
  }

  // Until the reader picks a replica, it shows the one that is worst off.
  async choose(replica) {
    this.picked = replica;
    if (!this.status) return;
    await this.showReplica();
    if (replica !== undefined) this.detail.scrollIntoView({ block: "nearest" });
  }

  async refresh() {
    if (this.settled) return;
    const status = (this.status = annotate(await this.source.status(this.id)));
    const run = status.summary;
    const parts = this.parts;
    // A finished run opens with its sheet, which must not come late and move the rest.
    if (isOver(run)) await this.showCriteria(run);
    document.title = `${runBadge(run).textContent} ${run.title} - Shakedown`;
    redraw(parts.title, [run.state, run.verdict, run.title], () => [
      runBadge(run),
      el("h1", {}, run.title),
    ]);
    const size = `${counted(run.replicas, "replica")} on ${counted(run.hosts, "host")}`;
    const facts = [`Run ${run.run_id}`, timeOf(run.submitted), size, duration(run.seconds)];
    setText(parts.facts, facts.filter(Boolean).join(" · "));
    redraw(
      parts.schedule,
      [run.state, run.schedule],
      () => run.schedule && [!isOver(run) && scheduleBar(run.schedule), describeSchedule(run)],
    );
    redraw(parts.pauses, run.schedule?.pauses ?? [], drawPauses);
    redraw(parts.leftOut, status.left_out, (hosts) => drawLeftOut(hosts, this.source.live));
    redraw(
      parts.progress,
      isOver(run) || [progressOf(run)],
      () =>
        !isOver(run) && [
          run.total_steps > 0 &&
            !run.schedule &&
            el("progress", { max: run.total_steps, value: run.steps }),
          this.source.live ? progressOf(run) : "The run had not ended when this file was written.",
        ],
    );
    const alerts = [
      status.storage_error,
      run.errors > 0 && run.headline,
      status.on_cpu,
      status.inconclusive,
      status.injected,
      status.left_out.length,
    ];
    redraw(parts.alerts, alerts, ([storage, headline, onCpu, reasons]) => [
      storageAlert(storage),
      headline && el("p", { class: "alert" }, headline),
      status.injected.length > 0 && el("p", { class: "quiet" }, "A fault was injected on purpose."),
      reasons.map((why) => el("p", { class: "notice" }, `Inconclusive: ${why}`)),
      status.left_out.length > 0 &&
        el(
          "p",
          { class: "notice" },
          `The service left ${counted(status.left_out.length, "host")} out of this run.`,
        ),
      onCpu && el("p", { class: "notice" }, "This run uses the CPU, and tests no GPU."),
    ]);
    redraw(parts.findings, [status.findings, isOver(run)], () => drawFindings(status));
    redraw(
      parts.links,
      status.links,
      (maps) =>
        maps.length > 0 && [
          el("h2", {}, "Bandwidth between pairs"),
          el(
            "div",
            { class: "plots" },
            maps.map((map) => drawLinkMap(map, status.replicas)),
          ),
        ],
    );
    redraw(parts.workloads, [status.workloads, run.state], () => drawWorkloads(status));
    const remarks = {
      "Injected on purpose": status.injected,
      "What the run did": status.notes,
      "Not covered": status.not_covered,
    };
    redraw(parts.remarks, remarks, drawRemarks);
    await this.showReplica();
    await this.showCriteria(run);
    this.settled = isOver(run) && !status.storage_error;
  }

  async showCriteria(run) {
    const revision = `${run.state} ${run.revision}`;
    if (this.revision === revision) return;
    const { parts, source } = this;
    const about = await source.criteria(this.id);
    redraw(parts.criteria, about, drawCriteria);
    if (isOver(run) || !source.live) {
      const { sheet, lists } = drawSignOff(about, run, () => {
        parts.title.scrollIntoView();
        parts.title.focus();
      });
      redraw(parts.sheet, revision, () => sheet);
      redraw(parts.lists, revision, () => lists);
    }
    this.revision = revision;
  }

  async showReplica() {
    const { status, parts, source, picked } = this;
    const worse = (one, other) => (badness(other.state) > badness(one.state) ? other : one);
    const replica = status.replicas[picked] ?? status.replicas.reduce(worse, status.replicas[0]);
    this.grid.show(status, replica?.replica);
    if (!replica) return;
    const beside = status.replicas
      .filter((one) => one.host === replica.host && one !== replica)
      .slice(0, MOST_NEIGHBOURS);
    const [records, history] = await Promise.all([
      source.records(
        this.id,
        [replica, ...beside].map((one) => one.replica),
      ),
      replica.device ? source.history(replica.device) : { devices: [] },
    ]);
    if (picked !== this.picked) return;
    this.detail.hidden = false;
    const [device] = history.devices;
    redraw(parts.name, [replica.replica, replica.state, device && describeHistory(device)], () => [
      el("h2", {}, `${replica.host} ${nameOfReplica(replica)}`),
      badge(replica.state),
      el(
        "p",
        { class: "quiet" },
        `Replica ${replica.replica}, ${replica.device || "whose worker never came"}. `,
        device &&
          el("a", { href: deviceLink(device.device) }, `History: ${describeHistory(device)}`),
      ),
      beside.length > 0 &&
        el(
          "p",
          { class: "quiet" },
          "In grey: ",
          beside.map((one, i) => [
            i > 0 && "; ",
            el("a", { href: runLink(this.id, one.replica) }, nameOfReplica(one)),
          ]),
          ". A dashed line marks a finding.",
        ),
    ]);
    redraw(parts.plots, [replica.replica, records, status.summary.seconds], () =>
      drawPlots(status, replica.replica, records),
    );
    const log = records.find((one) => one.replica === replica.replica)?.log;
    redraw(parts.log, [log], () => log && details("log", "What it printed", el("pre", {}, log)));
  }
}
