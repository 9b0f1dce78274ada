// The bandwidth between pairs of replicas, as a heat map. A slow pair also has a mark.

const MAP_SIZE = 400;
const MAP_MARGIN = 40;
const MOST_CELLS_WITH_NUMBERS = 12;
const SLOW_SHARE = 0.67;

function drawLinkMap(map, replicas) {
  const across = Math.ceil(replicas.length / map.replicas_per_cell);
  const size = (MAP_SIZE - MAP_MARGIN) / across;
  const sorted = [...map.cells].sort((a, b) => a.gbps - b.gbps);
  const [slowest, typical, fastest] = [
    sorted[0],
    sorted[Math.floor(sorted.length / 2)],
    sorted.at(-1),
  ];
  const name = (id) => `${replicas[id].host} ${nameOfReplica(replicas[id])}`;
  const describe = (cell) =>
    `${figure(cell.gbps)} GB/s between ${name(cell.one)} and ${name(cell.other)}`;
  const start = (place) => MAP_MARGIN + place * size;
  const centred = (x, y, text, attributes) =>
    svg(
      "text",
      { x, y, "text-anchor": "middle", "dominant-baseline": "central", ...attributes },
      text,
    );

  const drawCell = (cell, row, column) => {
    // Links differ by design, so one between two replicas that passed is never marked.
    const passed = [cell.one, cell.other].every((id) => replicas[id].state === "PASSED");
    const slow = !passed && cell.gbps < SLOW_SHARE * typical.gbps;
    const box = svg("rect", { x: start(column), y: start(row), width: size, height: size });
    box.style.fill = `color-mix(in oklab, var(--fast) ${(100 * cell.gbps) / fastest.gbps}%, var(--slow))`;
    const numbered = across <= MOST_CELLS_WITH_NUMBERS;
    const text = `${slow ? "!" : ""}${numbered ? figure(cell.gbps) : ""}`;
    const font = { "font-size": Math.min(18, numbered ? size / 3.6 : size) };
    return svg(
      "g",
      { class: `cell ${slow ? "slow" : ""}` },
      svg("title", {}, describe(cell)),
      box,
      text && centred(start(column + 0.5), start(row + 0.5), text, font),
    );
  };
  const labels = ticks(
    across <= MOST_CELLS_WITH_NUMBERS ? 1 : Math.ceil(across / 6),
    across - 1,
  ).map((place) => [
    centred(start(place + 0.5), MAP_MARGIN - 10, String(place * map.replicas_per_cell)),
    centred(MAP_MARGIN / 2, start(place + 0.5), String(place * map.replicas_per_cell)),
  ]);
  const each =
    map.replicas_per_cell > 1
      ? `A cell is the slowest pair of ${map.replicas_per_cell} by ${map.replicas_per_cell} replicas`
      : "In GB/s, by replica";
  return el(
    "figure",
    { class: "links" },
    el("figcaption", {}, el("b", {}, map.workload), el("span", {}, map.metric)),
    svg(
      "svg",
      {
        viewBox: `0 0 ${MAP_SIZE} ${MAP_SIZE}`,
        role: "img",
        "aria-label": `Slowest: ${describe(slowest)}`,
      },
      svg("rect", {
        class: "unmeasured",
        x: start(0),
        y: start(0),
        width: across * size,
        height: across * size,
      }),
      labels,
      map.cells.map((cell) => [
        drawCell(cell, cell.row, cell.column),
        cell.row !== cell.column && drawCell(cell, cell.column, cell.row),
      ]),
    ),
    el("p", {}, `Slowest: ${describe(slowest)}. Typical: ${figure(typical.gbps)}.`),
    el(
      "p",
      { class: "quiet" },
      `${each}. Blue is fast and orange slow; ! is under two thirds of typical, unless both ends passed; grey was not timed.`,
    ),
  );
}
