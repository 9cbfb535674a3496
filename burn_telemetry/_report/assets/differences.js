// How the chosen runs differ: in config, logging config and code.

import { byId, el, plainTable, update } from "./dom.js";
import { counted, distinguish, someOf } from "./text.js";

const MOST_COMPARED = 30;
const LONGEST_VALUE = 300;

/** @param {import("./selection.js").Selected} selected */
export function showDifferences({ shown, ticked }) {
  const hasStarted = (/** @type {Run} */ run) => Boolean(run.details.Config);
  const waiting = ticked.filter((run) => !hasStarted(run));
  // Only a reader who has ticked one run, or none, gets a run that was not asked for.
  const asked = ticked.length > 1 || waiting.length > 0;
  const started = (asked ? ticked : [...new Set([...ticked, ...shown])]).filter(hasStarted);
  const runs = started.slice(0, asked ? MOST_COMPARED : 2);
  let whose = ["The two leading runs: tick others", "The ticked run and the leading one"][ticked.length];
  if (asked)
    whose = started.length > runs.length ? `The first ${runs.length} ticked runs` : "The ticked runs";
  if (runs.length < 2) whose = "There is no second run to compare with";
  const without = `. Without a run, and so without a config: ${someOf(waiting.map(({ label }) => label))}`;
  byId("compared").textContent = whose + (waiting.length ? without : "");

  /** @type {string[][]} */
  const same = [];
  const parts = Object.keys(runs[0]?.details ?? {}).flatMap((title) => {
    const sides = runs.map((run) => new Map(Object.entries(run.details[title] ?? {})));
    /** @type {string[][]} */
    const rows = [];
    for (const key of new Set(sides.flatMap((side) => [...side.keys()]))) {
      const texts = sides.map((side) => side.get(key)?.[0] ?? "(not set)");
      const labels = distinguish(texts, LONGEST_VALUE);
      if (new Set(sides.map((side) => side.get(key)?.at(-1))).size > 1) rows.push([key, ...labels]);
      else same.push([key, labels[0]]);
    }
    if (runs.length < 2) return [];
    const heading = el(
      "h3",
      {},
      title,
      el("small", {}, rows.length ? counted(rows.length, "difference") : "no difference"),
    );
    return [
      heading,
      rows.length > 0 && plainTable({ title, columns: ["key", ...runs.map((run) => run.label)], rows }),
    ];
  });
  update(byId("differences"), ...parts);
  byId("same-title").textContent =
    `${runs.length > 1 ? "The same in these runs" : "Settings"} (${same.length})`;
  update(byId("same"), plainTable({ title: "The same", columns: ["key", "value"], rows: same }));
}
