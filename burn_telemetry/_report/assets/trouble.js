// Runs in trouble with their diagnosis, and the ranks, phases and deliveries of the chosen runs.

import { breakable, byId, chipOf, el, plainTable, update } from "./dom.js";
import { fold } from "./fold.js";
import { counted } from "./text.js";

const MOST_LISTED = 200;
const OPEN_AT_FIRST = 2;

/** @param {Run} run */
function tablesOf(run) {
  return run.tables.flatMap((table) => [el("h3", {}, table.title), plainTable(table)]);
}

/** @param {import("./selection.js").Selected} selected */
export function showTrouble({ report, leading }) {
  const troubled = report.runs.flatMap((run) => (run.trouble ? { run, ...run.trouble } : []));
  const bad = troubled.slice(0, MOST_LISTED).map(({ run, cause, also, evidence }, at) => {
    const title = [
      chipOf(run),
      el("strong", {}, ...breakable(run.label)),
      cause,
      also && el("small", {}, also),
    ];
    return fold(`trouble ${run.id}`, at < OPEN_AT_FIRST, title, () => [
      evidence && el("pre", { tabindex: 0 }, evidence),
      ...tablesOf(run),
    ]);
  });
  const more = troubled.length > MOST_LISTED ? `; the first ${MOST_LISTED} are listed` : "";
  byId("trouble-note").textContent = troubled.length
    ? `${counted(troubled.length, "run")}, whatever the filters${more}`
    : "No run is in trouble";
  update(byId("failures"), ...bad);
  const commands = report.unfinished.map(({ jobs, command }) =>
    el("p", {}, `To run the ${counted(jobs, "job")} left: `, el("code", {}, command)),
  );
  update(byId("unfinished"), ...commands);

  const others = leading.filter((run) => !run.trouble && run.tables.length).slice(0, MOST_LISTED);
  const folds = others.map((run) => {
    const about = run.tables.map(({ title }) => title.toLowerCase()).join(", ");
    return fold(
      `health ${run.id}`,
      false,
      [chipOf(run), el("strong", {}, ...breakable(run.label)), about],
      () => tablesOf(run),
    );
  });
  update(byId("health"), ...folds);
}
