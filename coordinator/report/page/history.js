// One device: its state, its trends and its stored runs. On paper it is the page for its vendor.

function describeHistory(device) {
  const transient = device.transient_count
    ? `, ${number(device.transient_count)} of them transient`
    : "";
  const injected = device.injected_count
    ? ` (${number(device.injected_count)} with a fault injected)`
    : "";
  return `${counted(device.finding_count, "finding")} in ${counted(device.run_count, "run")}${transient}${injected}`;
}

function drawDeviceRuns(runs) {
  const row = (run) => [
    linkToRun(run.run_id),
    timeOf(run.submitted),
    run.title,
    run.host,
    badge(run.state),
    number(run.steps),
    run.max_celsius !== undefined && `${run.max_celsius} °C`,
    [
      run.findings.map((one) => el("p", {}, `${one.summary} (${inWords(one.cause)})`)),
      run.injected && el("p", { class: "quiet" }, "A fault was injected."),
    ],
  ];
  return table(
    ["Run", "Submitted", "Workloads", "Host", "State", "Steps", "Hottest", "Findings"],
    runs.map(row),
  );
}

function drawHistory(history) {
  const faulty = history.runs.filter((run) => run.findings.length > 0);
  const others = history.runs.filter((run) => run.findings.length === 0);
  return [
    faulty.length > 0 &&
      titled("history", "Runs with findings", folded("faulty", faulty, 20, drawDeviceRuns)),
    others.length > 0 &&
      el(
        "section",
        { id: "other-runs", class: "unprinted" },
        el("h2", {}, "Runs without findings"),
        folded("others", others, 5, drawDeviceRuns),
      ),
  ];
}

// `device` is the fleet's record, and `history` that of the stored runs. Either may be missing.
function drawDevice(device, history, events) {
  const { model, serial } = device ?? history.runs[0];
  const { device: id, host } = device ?? history;
  const place = device && [
    device.removed && "No longer in ",
    linkToHost(host),
    `, ${slotOf(device)}${device.pci ? `, PCI ${device.pci}` : ""}`,
  ];
  const facts = definitions([
    ["Model", model],
    ["Serial", serial],
    ["UUID", !id.startsWith("cpu:") && id],
    ["Place", place ?? host],
    ["Last seen", device && timeOf(device.last_seen, true)],
    ["Last passed", device && (timeOf(device.last_passed, true) || "never")],
    ["Stored runs", history && describeHistory(history)],
    ["Faults", device && offenderNote(device)],
  ]);
  return [
    el(
      "div",
      { id: "title" },
      device && fleetBadge(device.state),
      el("h1", {}, serial ? `${model}, serial ${serial}` : id),
      el("button", { class: "unprinted", onclick: () => print() }, "Print"),
    ),
    device && drawReason(device),
    el("section", { id: "facts" }, facts),
    device?.concerns.length > 0 &&
      titled(
        "concerns",
        "Concerns",
        device.concerns.map((concern) => drawConcern(concern)),
      ),
    device && drawTrends(device, events),
    device && titled("events", "History", drawEvents(events)),
    history && drawHistory(history),
    device && drawCommands(id, device.state, device.removed ? "" : host),
  ];
}

class DevicePage {
  // `id` is a UUID or a serial.
  constructor(source, id) {
    Object.assign(this, { source, id, pollMs: FLEET_POLL_MS, root: el("div", { id: "device" }) });
  }

  async refresh() {
    const { source, id } = this;
    const fleet = await source.fleet(id);
    const device = fleet?.devices.find((one) => [one.device, one.serial, ...one.ids].includes(id));
    const [history] = (await source.history(device?.serial === id ? device.device : id)).devices;
    document.title = `${device?.serial || id} - Shakedown`;
    const steady = { ...device, last_seen: device?.last_seen?.slice(0, 13) };
    redraw(this.root, [steady, history, fleet?.events], () =>
      device || history
        ? drawDevice(device, history, fleet?.events)
        : [el("h1", {}, id), el("p", {}, "No stored run has had this device.")],
    );
  }
}
