/**
 * The results of each tab's runs. ComfyUI hands a node's output to whichever tab is in front, so they are filed here
 * under the key of the tab that queued the run. host/page/results.py is the other end.
 */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { watchQueueing } from "./queueing.js";

const STORE = "figd.runs";
const MOST_RUNS = 200; // that have ended, over all tabs
const MOST_STORED = 20; // of those, across a reload. The host needs the same storage

// By prompt id, in the order of their starts. A run is { tab, started, results: a list for each node id, ending }.
const runs = new Map(JSON.parse(sessionStorage.getItem(STORE)) ?? []);
const keysOfTabs = new WeakMap();

/**
 * The keys of the tab in front, with the current one last. A key outlives a reload. It needs both parts: a dropped PNG has
 * the id of the workflow that made it, and a closed tab's path is given out again. Saving a tab changes its key.
 */
function frontKeys() {
  const tab = app.extensionManager.workflow.activeWorkflow;
  if (!tab?.changeTracker) return [];
  const key = `${tab.activeState.id} ${tab.path}`;
  const keys = [...(keysOfTabs.get(tab.changeTracker) ?? []).filter((earlier) => earlier !== key), key];
  keysOfTabs.set(tab.changeTracker, keys);
  return keys;
}

function runOf(promptId) {
  if (!runs.has(promptId)) runs.set(promptId, { results: {} });
  return runs.get(promptId);
}

function forgetAllBut(count) {
  const ended = [...runs].filter(([, { ending }]) => ending);
  for (const [promptId] of ended.slice(0, -count)) runs.delete(promptId);
}

/**
 * What belongs on the panel of the node with these ids, in the tab in front. Like the last picture, the last results stay
 * until a run replaces them, or succeeds without them. `results` is undefined before the tab's first run.
 */
export function resultsOf(ids) {
  const keys = frontKeys();
  const own = [...runs.values()].filter(({ tab, started }) => started && keys.includes(tab));
  for (const run of own.toReversed()) {
    const results = ids.flatMap((id) => run.results[id] ?? []);
    if (results.length || run.ending === "success") return { results, stopped: run.ending === "stop", old: run !== own.at(-1) };
  }
  return {};
}

const parsed = (results) => results.map((result) => JSON.parse(result));
const finished = (results = []) => results.filter(({ running }) => !running);

/** Asks the server for what no event has told: the results of cached nodes, and all that happened while the page was away. */
async function catchUp(run, promptId) {
  const { results, state } = await (await api.fetchApi(`/figd/results/${promptId}`)).json();
  for (const [id, recalled] of Object.entries(results)) {
    if (recalled.length > finished(run.results[id]).length) run.results[id] = parsed(recalled);
  }
  run.started ||= state !== "waiting" && state !== "unknown";
  run.ending ??= { success: "success", error: "stop", unknown: "stop" }[state];
}

export function followRuns(onChange) {
  watchQueueing(async (reply) => {
    const tab = frontKeys().at(-1);
    const queued = await reply.catch(() => null);
    if (queued) runOf(queued.prompt_id).tab = tab;
    onChange();
  });

  const on = (event, update) =>
    api.addEventListener(event, async ({ detail }) => {
      await update(runOf(detail.prompt_id), detail);
      onChange();
    });
  on("execution_start", (run, { prompt_id }) => {
    runs.delete(prompt_id);
    runs.set(prompt_id, Object.assign(run, { started: true }));
    forgetAllBut(MOST_RUNS);
  });
  on("figd.result", ({ results }, { nodes, result }) => {
    for (const id of nodes) results[id] = [...finished(results[id]), JSON.parse(result)];
  });
  on("executed", ({ results }, { node, output }) => output?.figd && (results[node] = parsed(output.figd)));
  on("execution_success", async (run, { prompt_id }) => {
    await catchUp(run, prompt_id);
    run.ending = "success";
  });
  for (const event of ["execution_error", "execution_interrupted"]) on(event, (run) => (run.ending = "stop"));

  const catchUpOnAll = () => runs.forEach((run, promptId) => run.ending || catchUp(run, promptId).then(onChange));
  catchUpOnAll();
  api.addEventListener("reconnected", catchUpOnAll);
  addEventListener("pagehide", () => {
    forgetAllBut(MOST_STORED);
    sessionStorage.setItem(STORE, JSON.stringify([...runs]));
  });
  // A tab comes to the front only after its graph has been loaded, and no hook of an extension runs that late.
  app.extensionManager.workflow.$onAction(({ name, after }) => name === "openWorkflow" && after(onChange));
}
