/** The result panel: what a node did in its tab's last run. */
import { chart } from "./chart.js";
import { div } from "./dom.js";
import { addPanel } from "./panel.js";
import { resultsOf } from "./runs.js";

function contents({ results, stopped }, { hint, idle = "This node had no part in the last run." }) {
  if (!results?.length) return [div("figd-hint", results ? idle : hint)];
  const { text, lines, advice, running } = results.at(-1);
  // An upscaler samples once for each tile, and a warning about any of them counts.
  const warnings = new Set(results.flatMap((result) => result.warnings));
  const count = results.length > 1 ? `Pass ${results.length}${running ? "" : ", the last"}. ` : "";
  return [
    ...[...warnings].map((warning) => div("figd-warning", warning)),
    div("figd-text", count + (running && stopped ? "The run stopped before its end." : text)),
    ...(lines.length ? [div("figd-faint", "Distance from the goal. Less is closer. A step is the unfinished picture.")] : []),
    ...lines.map((line, index) => chart(line, index, running && !stopped)),
    ...(advice ? [div("figd-advice", advice)] : []),
  ];
}

/** `kind` gives the panel's heights, and its texts for before any run (`hint`) and for a run that left it out (`idle`). */
export function addResultPanel(node, kind) {
  const content = div("figd-content figd-result", ...contents({}, kind));
  let drawn;
  addPanel(node, content, kind, (ids) => {
    const found = resultsOf(ids);
    const state = JSON.stringify(found);
    // Drawing the same again would undo a selection of its text.
    if (state === drawn) return;
    drawn = state;
    content.classList.toggle("figd-old", Boolean(found.old));
    content.replaceChildren(...contents(found, kind));
  });
}
