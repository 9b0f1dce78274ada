// What a run was asked to do, and what it had to meet.

function drawCriteria({ version, command_line, criteria }) {
  const row = (one) => [
    one.name,
    badge(stateOfVerdict[one.verdict], one.verdict),
    one.required,
    one.measured,
  ];
  const draw = (some) => table(["Criterion", "Verdict", "Required", "Measured"], some.map(row));
  return [
    el("h2", {}, criteria.length > 0 ? "Command and criteria" : "Command"),
    command_line && el("pre", { class: "command" }, command_line),
    el("p", { class: "quiet" }, `Shakedown ${version}`),
    criteria.length > 0 && folded("criteria", criteria, 12, draw),
  ];
}
