/** Brings workflows that were saved with earlier versions up to date, before the page reads them. */

/** Up to version 0.2, a download's name ended in its size and licence. networks/downloads.py has the same rule. */
const currentName = (saved) =>
  saved.replace(/^(download: .*); [\d.]+ MB, .*\)$/, "$1)").replace(/^(tiny, download if missing) \(.*\)$/, "$1");

/** Every node counts, as such a name may also sit on a primitive or on a subgraph's own node. */
export function migrate(workflow) {
  for (const { nodes = [] } of [workflow, ...(workflow.definitions?.subgraphs ?? [])]) {
    for (const node of nodes.filter(({ widgets_values }) => Array.isArray(widgets_values))) {
      node.widgets_values = node.widgets_values.map((value) => (typeof value === "string" ? currentName(value) : value));
    }
  }
}
