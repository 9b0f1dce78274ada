// The whole fleet, with the hosts in trouble first.

const isInTrouble = (host) => !isGood(host) || host.left_out || host.handoffs.length > 0;
const URGENCY = ["BAD", "IN_REPAIR", "SUSPECT", "GOOD"];
const inTroubleOf = (hosts) =>
  hosts.filter(isInTrouble).sort((a, b) => URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state));
// A host that only takes part in launched runs never had a standing worker.
const hasLostItsWorker = (host) => host.workers === 0 && Boolean(host.last_seen);
const isSilent = (host) => !isInTrouble(host) && hasLostItsWorker(host);

// One line for the top of a page. It is calm only if nothing at all needs attention.
function summariseFleet({ hosts, devices, warnings }) {
  const troubled = inTroubleOf(hosts);
  const silent = hosts.filter(isSilent).length;
  const declining = devices.filter((one) => one.declining && !one.removed).length;
  const states = URGENCY.slice(0, -1)
    .map((state) => [troubled.filter((one) => one.state === state).length, FLEET_STATES[state][1]])
    .filter(([count]) => count > 0)
    .map(([count, word]) => `${number(count)} ${word}`);
  const all = counted(hosts.length, "host");
  const sentences = [
    troubled.length
      ? `${number(troubled.length)} of ${all} in trouble${states.length ? `: ${states.join(", ")}` : ""}.`
      : hosts.length
        ? `${all}, and none in trouble.`
        : "No host has joined yet.",
    silent > 0 && `${counted(silent, "host")} without a worker.`,
    declining > 0 && `${counted(declining, "device")} in decline.`,
    warnings.length > 0 && `${counted(warnings.length, "warning")} about the fleet.`,
  ].filter(Boolean);
  return {
    text: sentences.join(" "),
    tone: troubled.length ? "alert" : sentences.length > 1 || !hosts.length ? "notice" : "calm",
    hosts: troubled.slice(0, 8).map((one) => one.host),
    more: troubled.length > 8,
  };
}

const drawFleetLine = ({ text, tone, hosts, more }) =>
  el(
    "p",
    { class: tone },
    text,
    hosts.length > 0 ? " Look at " : " ",
    hosts.map((host, i) => [i > 0 && ", ", linkToHost(host)]),
    hosts.length > 0 && (more ? " and others. " : ". "),
    el("a", { href: "#/fleet" }, "See the fleet"),
  );

const drawWorkers = (host) =>
  hasLostItsWorker(host)
    ? el("p", { class: "loud" }, `No worker since ${timeOf(host.last_seen)}`)
    : el("p", {}, host.workers > 0 ? counted(host.workers, "worker") : "No standing worker");

function drawTroubledHosts(hosts) {
  const row = (one) => [
    [
      el("b", {}, linkToHost(one.host)),
      one.devices.map((device) => [", ", linkToDevice(device, slotOf(device))]),
    ],
    fleetBadge(one.state),
    timeOf(one.since),
    [el("p", {}, one.reason), one.repeat_offender && el("p", { class: "loud" }, offenderNote(one))],
    [
      drawWorkers(one),
      one.left_out && el("p", {}, "Left out of runs"),
      one.run_id && el("p", {}, "In run ", linkToRun(one.run_id)),
      one.handoffs.map(drawHandoff),
    ],
  ];
  const draw = (some) => table(["Host", "State", "Since", "Why", "Now"], some.map(row));
  return hosts.length > 0 && [el("h2", {}, "Hosts in trouble"), folded("trouble", hosts, 40, draw)];
}

// A section with a table, or nothing if it has no rows.
const tableOf = (title, headings, row) => (items) =>
  items.length > 0 && [
    el("h2", {}, title),
    folded(title, items, 20, (some) => table(headings, some.map(row))),
  ];

const drawSilentHosts = tableOf("Hosts without a worker", ["Host", "Last seen"], (one) => [
  linkToHost(one.host),
  timeOf(one.last_seen),
]);

const drawDeclining = tableOf(
  "Devices in decline",
  ["Device", "Serial", "Vs. its past", "Vs. fleet", "Why"],
  (one) => [
    linkToDevice(one),
    one.serial,
    changeOf(one.against_past),
    changeOf(one.against_fleet),
    one.reason,
  ],
);

const drawOffenders = tableOf(
  "Repeat offenders",
  ["Which", "Serial", "State", "Times bad"],
  (one) => [
    one.device ? linkToDevice(one) : linkToHost(one.host),
    one.serial,
    fleetBadge(one.state),
    number(one.fault_count),
  ],
);

const drawRemoved = tableOf(
  "Boards in trouble that have left their hosts",
  ["Board", "Last in", "State", "Why"],
  (one) => [
    linkToDevice(one, one.serial || one.device),
    linkToHost(one.host),
    fleetBadge(one.state),
    one.reason,
  ],
);

const drawGoodHosts = (hosts) =>
  hosts.length > 0 && [
    el("h2", {}, counted(hosts.length, "good host")),
    el("p", { class: "chips" }, hosts.map(linkToHost)),
  ];

// Only these fields, so that a new reading draws nothing anew.
function briefDevice(device) {
  const { device: id, serial, host, index, state, reason, fault_count } = device;
  const { against_past, against_fleet } = device;
  return {
    device: id,
    serial,
    host,
    index,
    state,
    reason,
    fault_count,
    against_past,
    against_fleet,
  };
}

class FleetPage {
  constructor(source) {
    Object.assign(this, { source, pollMs: FLEET_POLL_MS });
    this.filter = el("input", {
      type: "search",
      placeholder: "Find a host, UUID or serial",
      "aria-label": "Find a host, UUID or serial",
      oninput: () => this.fleet && this.draw(),
    });
    this.alerts = el("div", { id: "fleet-alerts", "aria-live": "polite" });
    const ids = [
      "found",
      "troubled",
      "silent",
      "declining",
      "offenders",
      "removed",
      "good",
      "events",
    ];
    this.parts = Object.fromEntries(ids.map((id) => [id, el("section", { id })]));
    const header = el("header", {}, el("h1", {}, "Fleet"), this.filter);
    this.root = el("div", {}, header, this.alerts, Object.values(this.parts));
  }

  async refresh() {
    this.fleet = await this.source.fleet();
    document.title = "Fleet - Shakedown";
    this.filter.hidden = !this.fleet;
    if (this.fleet) this.draw();
    else redraw(this.alerts, null, () => el("p", {}, "Only `shakedown serve` keeps a fleet."));
  }

  draw() {
    const { fleet, parts } = this;
    const { text, tone } = summariseFleet(fleet);
    redraw(this.alerts, [text, tone, fleet.warnings, fleet.storage_error], () => [
      storageAlert(fleet.storage_error),
      el("p", { class: tone }, text),
      fleet.warnings.map((warning) => el("p", { class: "notice" }, warning)),
    ]);

    const wanted = this.filter.value.trim().toLowerCase();
    const has = (name) => name.toLowerCase().includes(wanted);
    const found = fleet.devices.filter((one) => wanted && [one.serial, ...one.ids].some(has));
    const owners = new Set(found.map((one) => one.host));
    const hosts = fleet.hosts.filter((one) => has(one.host) || owners.has(one.host));
    const devices = fleet.devices.filter((one) => has(one.host) || owners.has(one.host));
    const present = devices.filter((one) => !one.removed);
    const ailing = new Map(hosts.map((one) => [one.host, []]));
    for (const one of present) if (!isGood(one)) ailing.get(one.host)?.push(briefDevice(one));
    const briefHost = (one) => ({
      ...one,
      devices: ailing.get(one.host),
      last_seen: one.workers === 0 && one.last_seen,
      last_checked: undefined,
    });

    const drawFound = tableOf("Devices found", ["Device", "Serial", "UUID", "State"], (one) => [
      linkToDevice(one),
      one.serial,
      one.device,
      fleetBadge(one.state),
    ]);
    const nothing = wanted !== "" && hosts.length + found.length === 0;
    redraw(parts.found, [nothing, found.map(briefDevice)], ([, some]) =>
      nothing ? el("p", { class: "quiet" }, "Nothing matches.") : drawFound(some),
    );
    redraw(parts.troubled, inTroubleOf(hosts).map(briefHost), drawTroubledHosts);
    const silent = hosts.filter(isSilent).map(({ host, last_seen }) => ({ host, last_seen }));
    redraw(parts.silent, silent, drawSilentHosts);
    const declining = present.filter((one) => one.declining).map(briefDevice);
    declining.sort((a, b) => (a.against_past ?? 1) - (b.against_past ?? 1));
    redraw(parts.declining, declining, drawDeclining);
    const offenders = [...hosts, ...devices].filter((one) => one.repeat_offender).map(briefDevice);
    offenders.sort((a, b) => b.fault_count - a.fault_count);
    redraw(parts.offenders, offenders, drawOffenders);
    const removed = devices.filter((one) => one.removed && !isGood(one));
    redraw(parts.removed, removed.map(briefDevice), drawRemoved);
    const good = hosts.filter((one) => !isInTrouble(one) && !isSilent(one));
    redraw(
      parts.good,
      good.map((one) => one.host),
      drawGoodHosts,
    );
    const events = fleet.events.filter((one) => has(one.host) || owners.has(one.host));
    redraw(parts.events, events, () => [
      el("h2", {}, "Newest events"),
      drawEvents(events, fleet.devices),
    ]);
  }
}
