// The hosts and their GPUs. Hosts in trouble come first and large; in a large run the others are a
// row of marks each.

const MOST_LARGE_TILES = 64;
const MOST_LARGE_HOSTS_OF_MANY = 4;

function groupByHost(status) {
  const hosts = new Map(status.hosts.map((one) => [one.host, { ...one, replicas: [] }]));
  for (const replica of status.replicas) hosts.get(replica.host)?.replicas.push(replica);
  for (const host of hosts.values()) {
    // A host without a replica never came, or has no usable GPU.
    host.state = host.verdict === "FAIL" ? "FAILED" : host.replicas.length ? "RUNNING" : "SUSPECT";
    for (const { state } of host.replicas) {
      if (badness(state) > badness(host.state)) host.state = state;
    }
  }
  return [...hosts.values()].sort((a, b) => badness(b.state) - badness(a.state));
}

class Grid {
  // `choose` is called with a replica's number.
  constructor(choose) {
    this.legend = el("p", { class: "legend" });
    this.filter = el("input", {
      type: "search",
      placeholder: "Find a host or UUID",
      "aria-label": "Find a host or UUID",
      oninput: () => this.show(this.status, this.chosen),
    });
    const replicaAt = (event) =>
      this.status.replicas[event.target.closest("[data-replica]")?.dataset.replica];
    this.hosts = el("div", {
      class: "hosts",
      onclick: (event) => replicaAt(event) && choose(replicaAt(event).replica),
      onpointerover: (event) => {
        const replica = replicaAt(event);
        if (replica && event.target.matches(".dot")) event.target.title = Grid.describe(replica);
      },
    });
    this.root = el(
      "section",
      { id: "grid" },
      el("header", {}, el("h2", {}, "Hosts and GPUs"), this.legend, this.filter),
      this.hosts,
    );
  }

  static describe(replica) {
    const facts = [STATES[replica.state].word, ...readingsOf(replica)].join(", ");
    return `${replica.host}, ${nameOfReplica(replica)}: ${facts}`;
  }

  static tile(replica) {
    const { mark, word } = STATES[replica.state];
    return el(
      "button",
      { class: `tile ${replica.state}`, "data-replica": replica.replica },
      el("b", {}, nameOfReplica(replica)),
      el("span", {}, `${mark} ${word}`),
      el("small"),
    );
  }

  // The keyboard reaches these through their host's name, and not one by one.
  static dot(replica) {
    const attributes = { class: `dot ${replica.state}`, "data-replica": replica.replica };
    return el("span", attributes, STATES[replica.state].mark);
  }

  static host(host, large) {
    const first = host.replicas[0]?.replica;
    return el(
      "div",
      { class: `host ${large ? "large" : "small"}` },
      el(
        large ? "h3" : "button",
        { class: "name", "data-replica": large ? undefined : first, title: host.host },
        host.host,
      ),
      el(
        "div",
        { class: "replicas" },
        host.replicas.map(large ? Grid.tile : Grid.dot),
        first === undefined && badge(host.state, "no replica"),
      ),
    );
  }

  show(status, chosen) {
    this.status = status;
    this.chosen = chosen;
    const counts = STATE_NAMES.map(
      (name) => status.replicas.filter((one) => one.state === name).length,
    );
    redraw(this.legend, counts, () =>
      STATE_NAMES.map(
        (name, i) => counts[i] > 0 && badge(name, `${number(counts[i])} ${STATES[name].word}`),
      ).reverse(),
    );
    this.filter.hidden = status.replicas.length <= MOST_LARGE_TILES;

    const wanted = this.filter.value.trim().toLowerCase();
    const has = (text) => text.toLowerCase().includes(wanted);
    const hosts = groupByHost(status).filter(
      (host) => has(host.host) || host.replicas.some((one) => has(one.device)),
    );
    const few = hosts.reduce((sum, host) => sum + host.replicas.length, 0) <= MOST_LARGE_TILES;
    const isLarge = (host, i) => few || (i < MOST_LARGE_HOSTS_OF_MANY && inTrouble(host.state));
    const layout = hosts.map((host) => [
      host.host,
      host.state,
      host.replicas.map((one) => [one.replica, one.state]),
    ]);
    redraw(this.hosts, layout, () =>
      hosts.length
        ? hosts.map((host, i) => Grid.host(host, isLarge(host, i)))
        : el("p", { class: "quiet" }, wanted ? "Nothing matches." : "No worker has joined."),
    );

    for (const tile of this.hosts.querySelectorAll(".tile")) {
      setText(tile.lastChild, readingsOf(status.replicas[tile.dataset.replica]).join("\n"));
    }
    this.hosts.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.hosts
      .querySelector(`.replicas [data-replica="${Number(chosen)}"]`)
      ?.setAttribute("aria-current", "true");
  }
}
