// One host of the fleet, with its devices.

function drawHostDevices(devices) {
  const errors = (one) =>
    Object.keys(COUNTERS)
      .filter((metric) => one.readings[metric] > 0)
      .map((metric) => el("p", {}, `${COUNTERS[metric]}: ${number(one.readings[metric])}`));
  const row = (one) => [
    linkToDevice(one, one.removed ? `was ${slotOf(one)}` : slotOf(one)),
    [fleetBadge(one.state), one.declining && el("p", { class: "loud" }, "in decline")],
    one.model,
    one.serial,
    changeOf(one.against_fleet),
    changeOf(one.against_past),
    one.readings.max_celsius !== undefined && `${figure(one.readings.max_celsius)} °C`,
    errors(one),
  ];
  const headings = [
    "Slot",
    "State",
    "Model",
    "Serial",
    "Vs. fleet",
    "Vs. its past",
    "Hottest",
    "Errors",
  ];
  const bySlot = (a, b) => a.removed - b.removed || (a.index ?? 0) - (b.index ?? 0);
  return [
    table(headings, [...devices].sort(bySlot).map(row)),
    el(
      "p",
      { class: "quiet" },
      "The percentages compare a device's worst recent speed with the median of its model in " +
        "the fleet, and with its own first speeds. Select a device for its plots.",
    ),
  ];
}

function drawHostFacts(host) {
  return definitions([
    ["Workers", drawWorkers(host)],
    ["Runs", host.left_out && "It is left out of the runs that do not name it."],
    ["In run", linkToRun(host.run_id)],
    ["Schedulers", host.handoffs.length > 0 && host.handoffs.map(drawHandoff)],
    ["Last passed", timeOf(host.last_passed) || "never"],
    ["Last checked", timeOf(host.last_checked)],
    [
      "Faults",
      offenderNote(host) || (host.fault_count > 0 && `Bad ${counted(host.fault_count, "time")}.`),
    ],
  ]);
}

function drawHost(host, { devices, events, storage_error }, facts) {
  const present = devices.filter((one) => !one.removed && one.host === host.host);
  const concerns = [
    ...host.concerns.map((concern) => drawConcern(concern)),
    ...present.flatMap((one) => one.concerns.map((concern) => drawConcern(concern, one))),
  ];
  return [
    el("div", { id: "title" }, fleetBadge(host.state), el("h1", {}, host.host)),
    storageAlert(storage_error),
    drawReason(host),
    facts,
    concerns.length > 0 && titled("concerns", "Concerns", concerns),
    devices.length > 0 && titled("host-devices", "Devices", drawHostDevices(devices)),
    drawCommands(host.host, host.state, host.host),
    titled("events", "History", drawEvents(events, devices)),
  ];
}

class HostPage {
  constructor(source, name) {
    Object.assign(this, { source, name, pollMs: FLEET_POLL_MS, root: el("div") });
    this.facts = el("section", { id: "facts" });
  }

  async refresh() {
    const fleet = await this.source.fleet(this.name);
    const host = fleet?.hosts[0];
    document.title = `${this.name} - Shakedown`;
    if (!host) {
      const unknown = [el("h1", {}, this.name), el("p", {}, "The fleet has no such host.")];
      return redraw(this.root, null, () => unknown);
    }
    // The times of its checks change each minute, and must not undo a selection of a command.
    const steady = [host.state, host.reason, host.concerns, fleet.events, fleet.storage_error];
    const devices = fleet.devices.map((one) => [briefDevice(one), one.concerns, one.readings]);
    redraw(this.facts, [host], () => drawHostFacts(host));
    redraw(this.root, [steady, devices], () => drawHost(host, fleet, this.facts));
  }
}
