/** A box of our own on a node, in both of ComfyUI's renderers. */
import { app } from "../../scripts/app.js";
import { div } from "./dom.js";

const LEAST_WIDTH = 300;
const MARGIN = 10; // that the classic renderer leaves around a widget

const panels = new WeakMap();

/** As over the host's text boxes, the wheel zooms, unless the panel was clicked and has more to show. */
function passWheelOn(content) {
  // Nodes 2.0 reads this mark too.
  content.addEventListener("focusin", () => (content.dataset.captureWheel = content.scrollHeight > content.clientHeight));
  content.addEventListener("focusout", () => delete content.dataset.captureWheel);
  content.addEventListener("wheel", (event) => {
    if (content.dataset.captureWheel === "true" && !event.ctrlKey) return;
    event.preventDefault();
    app.canvas.processMouseWheel(event);
  });
}

/**
 * Shows `content` on a node, and keeps it out of the saved workflow, the prompt and the side panel.
 * It scrolls and never resizes the node. `draw(ids)` brings it up to date, given the node's ids in a prompt.
 */
export function addPanel(node, content, { least, usual = least }, draw) {
  // The second class lets it fill its node in early versions of Nodes 2.0.
  const panel = div("figd-panel widget-expands", content);
  panel.style.minHeight = `${least - 2 * MARGIN}px`;
  content.tabIndex = -1;
  passWheelOn(content);
  const options = { serialize: false, hideInPanel: true, getMinHeight: () => least };
  node.addDOMWidget("figd_panel", "figd_panel", panel, options).serialize = false;
  node.setSize([Math.max(node.size[0], LEAST_WIDTH), Math.max(node.size[1], node.computeSize()[1] + usual - least)]);
  panels.set(node, { panel, draw });
}

/** Undo and a change of tab make new nodes, but Nodes 2.0 keeps showing the panel of the old node with that id. */
function replaceLeftover(node, panel) {
  const shown = document.querySelector(`[data-node-id="${CSS.escape(node.id)}"] .figd-panel`);
  if (shown && shown !== panel) shown.replaceWith(panel);
}

/** Inside subgraphs, a node's id in a prompt is a path such as "12:5". */
function* nodesOf(graph, path = "") {
  for (const node of graph.nodes) {
    yield [node, `${path}${node.id}`];
    if (node.subgraph) yield* nodesOf(node.subgraph, `${path}${node.id}:`);
  }
}

let frame;

/** Brings the panels in view up to date, once the host has finished what it is doing. */
export function refreshPanels() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => {
    // A subgraph may be used more than once, and then one node has several ids.
    const inView = new Map();
    for (const [node, id] of nodesOf(app.rootGraph ?? app.graph)) {
      if (panels.has(node) && node.graph === app.canvas.graph) inView.set(node, [...(inView.get(node) ?? []), id]);
    }
    for (const [node, ids] of inView) {
      const { panel, draw } = panels.get(node);
      replaceLeftover(node, panel);
      draw(ids);
    }
  });
}
