// Starting the page, and redrawing it when the view, the data or the window changes.

import { drawAll, showCurves, staleChart, zoomAll } from "./curves.js";
import { showDifferences } from "./differences.js";
import { byId, field } from "./dom.js";
import { showFilters } from "./filters.js";
import { follow, handOver } from "./follow.js";
import { showGroups, showHeader } from "./header.js";
import { showMedia } from "./media.js";
import { showParallel } from "./parallel.js";
import { select } from "./selection.js";
import { showTable } from "./table.js";
import { showTrouble } from "./trouble.js";
import { loadCharting, ownPayload, unpack } from "./unpack.js";
import { change, readAddress, setZoom, viewChanges } from "./view.js";

const SECTIONS = [
  showHeader,
  showGroups,
  showFilters,
  showTable,
  showParallel,
  showCurves,
  showMedia,
  showDifferences,
  showTrouble,
];

/** @param {Payload} payload */
async function start(payload) {
  readAddress();
  let [report] = await Promise.all([unpack(payload), loadCharting()]);
  let selected = select(report, true);
  let [isStale, isNewView, isBusy] = [true, true, false];

  // One loop does all drawing, a chart at a time, so that input is answered in between.
  async function draw() {
    if (isBusy) return;
    isBusy = true;
    document.body.ariaBusy = "true";
    try {
      for (;;) {
        await new Promise((resolve) => setTimeout(resolve));
        if (isStale) {
          [selected, isStale, isNewView] = [select(report, isNewView), false, false];
          for (const show of SECTIONS) show(selected);
        }
        const chart = staleChart(selected);
        if (!chart) break;
        await chart.draw(selected);
      }
    } finally {
      isBusy = false;
      document.body.ariaBusy = null;
    }
  }
  function redraw() {
    isStale = true;
    return draw();
  }

  function changeView() {
    isNewView = true;
    redraw();
  }

  field("search").oninput = () => change({ search: field("search").value, page: 0 });
  field("over").onchange = () => change({ over: field("over").value });
  field("axis").onchange = () => change({ axis: field("axis").value });
  field("log").onchange = () => change({ log: field("log").checked });
  field("smoothing").oninput = () => change({ smoothing: field("smoothing").valueAsNumber });
  field("metrics").oninput = () => change({ metrics: field("metrics").value });
  byId("zoom-in").onclick = () => zoomAll(0.5);
  byId("zoom-out").onclick = () => zoomAll(2);
  byId("zoom-reset").onclick = () => setZoom(null);
  viewChanges.addEventListener("change", changeView);
  addEventListener("beforeprint", () => drawAll(selected));
  viewChanges.addEventListener("sight", draw);
  addEventListener("hashchange", () => {
    readAddress();
    changeView();
  });
  let width = innerWidth; // a phone's height changes as it scrolls
  addEventListener("resize", () => {
    if (width !== innerWidth) redraw();
    width = innerWidth;
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

  byId("page").hidden = false;
  await draw();
  const renew = async (/** @type {Payload} */ next) => {
    report = await unpack(next);
    await redraw();
  };
  await follow(payload, renew, redraw);
}

const firstPayload = ownPayload();
if (!handOver(firstPayload)) start(firstPayload);
