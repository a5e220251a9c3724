/**
 * The results of each tab's runs. ComfyUI hands a node's output to whichever tab is in front, so they are filed here
 * under the tab that queued the run. host/results.py is the other end.
 */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { watchQueueing } from "./queueing.js";

const MOST_RUNS = 200; // that are remembered, over all tabs

// Both by prompt id. A run is { results: a list for each node id, ending }, and runs are in the order of their starts.
const runs = new Map();
const tabs = new Map();

const frontTab = () => app.extensionManager.workflow.activeWorkflow?.changeTracker;

function runOf(promptId) {
  if (!runs.has(promptId)) runs.set(promptId, { results: new Map() });
  if (runs.size > MOST_RUNS) {
    const [oldest] = runs.keys();
    runs.delete(oldest);
    tabs.delete(oldest);
  }
  return runs.get(promptId);
}

/**
 * What belongs on the panel of the node with these ids, in the tab in front. Like the last picture, the last results stay
 * until a run replaces them, or succeeds without them. `results` is undefined before the tab's first run.
 */
export function resultsOf(ids) {
  const own = [...runs].filter(([promptId]) => tabs.get(promptId) === frontTab()).map(([, run]) => run);
  for (const run of own.toReversed()) {
    const results = ids.flatMap((id) => run.results.get(id) ?? []);
    if (results.length || run.ending === "success") return { results, stopped: run.ending === "stop", old: run !== own.at(-1) };
  }
  return {};
}

export function followRuns(onChange) {
  watchQueueing(async (reply) => {
    const tab = frontTab();
    const queued = await reply.catch(() => null);
    if (queued) tabs.set(queued.prompt_id, tab);
    onChange();
  });

  const on = (event, update) =>
    api.addEventListener(event, async ({ detail }) => {
      await update(runOf(detail.prompt_id), detail);
      onChange();
    });
  const parsed = (results) => results.map((result) => JSON.parse(result));

  on("execution_start", () => {});
  on("figd.result", ({ results }, { nodes, result }) => {
    for (const id of nodes) results.set(id, [...(results.get(id) ?? []).filter(({ running }) => !running), JSON.parse(result)]);
  });
  on("executed", ({ results }, { node, output }) => output?.figd && results.set(node, parsed(output.figd)));
  on("execution_success", async (run, { prompt_id }) => {
    const recalled = await (await api.fetchApi(`/figd/results/${prompt_id}`)).json();
    for (const [id, results] of Object.entries(recalled)) {
      if (results.length > (run.results.get(id)?.length ?? 0)) run.results.set(id, parsed(results));
    }
    run.ending = "success";
  });
  for (const event of ["execution_error", "execution_interrupted"]) on(event, (run) => (run.ending = "stop"));
}
