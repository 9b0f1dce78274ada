// Where a burn-in stands.

function describeSchedule(run) {
  const { cycle, cycles, served_seconds, planned_seconds, ends, pauses } = run.schedule;
  if (run.state === "QUEUED" && !isPaused(run)) return `A burn-in of ${duration(planned_seconds)}`;
  const parts = [
    `Cycle ${number(Math.max(cycle, 1))} of ${number(cycles)}`,
    `${duration(served_seconds)} served of ${duration(planned_seconds)}`,
    pauses.length > 0 && counted(pauses.length, "pause"),
    run.state === "RUNNING" && ends && `expected to end ${timeOf(ends)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

const scheduleBar = ({ planned_seconds, served_seconds }) =>
  el("progress", { max: planned_seconds, value: served_seconds, "aria-label": "Time served" });

function drawPauses(pauses) {
  const row = (one) => [
    timeOf(one.began),
    one.ended
      ? duration(Math.max(0, new Date(one.ended) - new Date(one.began)) / 1000)
      : "not resumed",
    duration(one.served_seconds),
    one.reason,
  ];
  const draw = (some) => table(["Began", "Lasted", "Served", "Why"], some.map(row));
  return pauses.length > 0 && [el("h2", {}, "Pauses"), folded("pauses", pauses, 10, draw)];
}
