// Where the data comes from, and which page shows.

const POLL_MS = 1000;
const ANSWER_MS = 15000;
const PAGES = new Map(
  Object.entries({ run: RunPage, fleet: FleetPage, host: HostPage, device: DevicePage }),
);

// The server has answered, and said no.
class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function ask(path) {
  // Built anew, since fetch refuses an address that has a name and a password in it.
  const address = new URL(path, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(ANSWER_MS) });
  const body = await response.json();
  if (!response.ok) throw new Refusal(body.error, response.status);
  return body;
}

// Null for an unknown name, and from the server of a single run, which has no fleet.
async function askOfFleet(path) {
  try {
    const fleet = await ask(path);
    document.getElementById("to-fleet").hidden = false;
    return fleet;
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}

// The whole fleet is a large answer, so all who ask within a moment share one.
let lastFleet;
function askForFleet() {
  const now = performance.now();
  if (!lastFleet || (!lastFleet.none && now - lastFleet.asked > FLEET_POLL_MS - POLL_MS / 2)) {
    const own = (lastFleet = { asked: now, answer: askOfFleet("api/fleet") });
    own.answer.then(
      (fleet) => (own.none = !fleet),
      () => {},
    );
  }
  return lastFleet.answer;
}

const serverSource = {
  live: true,
  runs: (before) => ask(`api/runs?limit=50&before=${encodeURIComponent(before)}`),
  status: (id) => ask(`api/runs/${encodeURIComponent(id)}/status`),
  criteria: (id) => ask(`api/runs/${encodeURIComponent(id)}/criteria`),
  records: async (id, replicas) =>
    (await ask(`api/runs/${encodeURIComponent(id)}/records?replicas=${replicas}`)).records,
  history: (device) => ask(device ? `api/devices/${encodeURIComponent(device)}` : "api/devices"),
  fleet: (name) => (name ? askOfFleet(`api/fleet/${encodeURIComponent(name)}`) : askForFleet()),
};

const fileSource = (pageData) => ({
  live: false,
  status: async () => pageData.status,
  criteria: async () => JSON.parse(document.body.dataset.criteria),
  records: async (id, replicas) => pageData.records.filter((one) => replicas.includes(one.replica)),
  history: async () => ({ devices: [] }),
});

function readAddress() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function start() {
  const pageData = JSON.parse(document.getElementById("dossier").textContent);
  const source = pageData ? fileSource(pageData) : serverSource;
  const trouble = el("p", { id: "trouble", class: "alert", role: "alert", hidden: "" });
  const main = el("main");
  const home = source.live
    ? [
        el("a", { href: "#/" }, el("b", {}, "Shakedown"), " all runs"),
        el("a", { href: "#/fleet", id: "to-fleet", hidden: "" }, "the fleet"),
      ]
    : el("b", {}, "Shakedown report");
  document.getElementById("plain").replaceWith(el("nav", {}, home), trouble, main);
  let page;
  let heard;

  // What is on the page may be old by now, and must not look fresh.
  async function attempt(work) {
    try {
      await work();
      heard = new Date();
      trouble.hidden = true;
    } catch (error) {
      const since = heard ? ` What you see is from ${heard.toLocaleTimeString()}.` : "";
      setText(
        trouble,
        error instanceof Refusal
          ? error.message
          : `No answer from the coordinator (${error.message}).${since}`,
      );
      trouble.hidden = false;
    }
  }

  async function follow(own) {
    for (let first = true; page === own; first = false) {
      const began = performance.now();
      if (first || !document.hidden) await attempt(() => own.refresh());
      if (!source.live) return;
      await new Promise((wake) =>
        setTimeout(wake, Math.max(own.pollMs ?? POLL_MS, 4 * (performance.now() - began))),
      );
    }
  }

  function navigate() {
    const [kind, named = "", replica] = readAddress();
    const id = pageData ? pageData.status.run_id : named;
    const Page = pageData ? RunPage : (PAGES.get(kind) ?? RunsPage);
    const fresh = !(page instanceof RunPage && Page === RunPage && page.id === id);
    if (fresh) {
      page = new Page(source, id);
      main.replaceChildren(page.root);
      scrollTo(0, 0);
    }
    if (Page === RunPage)
      attempt(() => page.choose(/^\d+$/.test(replica) ? Number(replica) : undefined));
    if (fresh) follow(page);
  }

  addEventListener("hashchange", navigate);
  navigate();
  // Only for the link to it. The other pages ask by themselves.
  if (source.live && page instanceof RunPage) askForFleet();
}

start();
