// A device over all the stored runs.

function describeHistory(device) {
  const transient = device.transient_count
    ? `, ${number(device.transient_count)} of them transient`
    : "";
  const injected = device.injected_count
    ? ` (${number(device.injected_count)} with a fault injected)`
    : "";
  return `${counted(device.finding_count, "finding")} in ${counted(device.run_count, "run")}${transient}${injected}`;
}

function drawHistory(device) {
  const latest = device.runs[0];
  const row = (run) => [
    el("a", { href: runLink(run.run_id) }, run.run_id),
    dateOf(run.submitted),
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
  return [
    el("h1", {}, device.device),
    el(
      "p",
      { class: "quiet" },
      `${latest.model}${latest.serial ? `, serial ${latest.serial}` : ""}, last on ${device.host}`,
    ),
    el(
      "p",
      { class: device.finding_count > 1 ? "alert" : undefined },
      `${describeHistory(device)}.`,
    ),
    el(
      "section",
      { id: "history" },
      table(
        ["Run", "Submitted", "Workloads", "Host", "State", "Steps", "Hottest", "Findings"],
        device.runs.map(row),
      ),
    ),
  ];
}

class DevicePage {
  constructor(source, id) {
    Object.assign(this, { source, id, root: el("div") });
  }

  async refresh() {
    const [device] = (await this.source.history(this.id)).devices;
    document.title = `${this.id} - Shakedown`;
    redraw(this.root, [device], () =>
      device
        ? drawHistory(device)
        : [el("h1", {}, this.id), el("p", {}, "No stored run has had this device.")],
    );
  }
}
