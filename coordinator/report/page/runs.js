// The list of runs, the devices that have had findings, and the hosts that stand by.

function drawRuns(list) {
  if (!list.runs.length) {
    return el(
      "p",
      { class: "quiet" },
      "No runs yet. Start one with ",
      el("code", {}, "shakedown submit"),
      ".",
    );
  }
  const row = (run) => [
    el("a", { href: runLink(run.run_id) }, run.run_id),
    runBadge(run),
    run.title,
    `${number(run.replicas)} on ${counted(run.hosts, "host")}`,
    duration(run.seconds),
    [
      run.schedule &&
        el(
          "p",
          { class: "schedule" },
          !isOver(run) && scheduleBar(run.schedule),
          describeSchedule(run),
        ),
      !isOver(run) && el("p", { class: "quiet" }, progressOf(run)),
      run.headline && el("p", {}, run.headline),
    ],
  ];
  const last = list.runs.findLast(isOver) ?? list.runs.at(-1);
  return [
    table(["Run", "State", "Workloads", "Replicas", "Time", "News"], list.runs.map(row)),
    list.more &&
      el("p", {}, el("a", { href: `#/before/${encodeURIComponent(last.run_id)}` }, "Older runs")),
  ];
}

function drawDevices(devices) {
  const row = (one) => [
    el("a", { href: deviceLink(one.device) }, one.device),
    one.host,
    describeHistory(one),
  ];
  const draw = (some) => table(["Device", "Last on", "History"], some.map(row));
  return (
    devices.length > 0 && [
      el("h2", {}, "Devices with findings"),
      folded("devices", devices, 10, draw),
    ]
  );
}

function drawStandingHosts(hosts) {
  const sum = (field) => hosts.reduce((total, host) => total + host[field], 0);
  const row = (one) => [
    linkToHost(one.host),
    number(one.workers),
    number(one.gpus),
    one.run_id ? el("a", { href: runLink(one.run_id) }, one.run_id) : "free",
  ];
  const draw = (some) => table(["Host", "Workers", "GPUs", "Run"], some.map(row));
  const totals = `${counted(sum("workers"), "worker")} with ${counted(sum("gpus"), "GPU")} on ${counted(hosts.length, "host")}.`;
  return [
    el("h2", {}, "Standing workers"),
    el("p", { class: "quiet" }, hosts.length ? totals : "None."),
    hosts.length > 0 && folded("hosts", hosts, 8, draw),
  ];
}

class RunsPage {
  // `before` is a run's id, or empty for the newest.
  constructor(source, before) {
    Object.assign(this, { source, before });
    this.alerts = el("div");
    this.fleet = el("div", { id: "fleet-line", "aria-live": "polite" });
    this.runs = el("section", { id: "runs" });
    this.devices = el("section", { id: "devices" });
    this.hosts = el("section", { id: "standing" });
    this.root = el(
      "div",
      {},
      el("h1", {}, "Runs"),
      this.alerts,
      this.fleet,
      this.runs,
      this.devices,
      this.hosts,
    );
  }

  // Neither part waits for the other, and an old state of the fleet must not stay.
  async refresh() {
    await Promise.all([this.showRuns(), this.showFleet()]);
  }

  async showFleet() {
    try {
      const fleet = await this.source.fleet();
      redraw(this.fleet, fleet && summariseFleet(fleet), (line) => line && drawFleetLine(line));
    } catch (error) {
      const text = `The state of the fleet is unknown (${error.message}).`;
      redraw(this.fleet, text, () => el("p", { class: "notice" }, text));
    }
  }

  async showRuns() {
    const [list, history] = await Promise.all([
      this.source.runs(this.before),
      this.source.history(""),
    ]);
    document.title = "Runs - Shakedown";
    redraw(this.alerts, list.storage_error, storageAlert);
    redraw(this.runs, [list.runs, list.more], () => drawRuns(list));
    redraw(this.devices, history.devices, drawDevices);
    redraw(this.hosts, list.hosts, drawStandingHosts);
  }
}
