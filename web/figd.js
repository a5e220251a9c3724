import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { chartOf } from "./chart.js";
import { element } from "./dom.js";
import { addPaletteEditor } from "./palette.js";

/** Inside subgraphs, an id is a path such as "12:5". */
function findNode(id) {
  let graph = app.rootGraph ?? app.graph;
  let node;
  for (const part of String(id).split(":")) {
    node = graph?.getNodeById(part);
    graph = node?.subgraph;
  }
  return node;
}

app.registerExtension({
  name: "figd",
  setup() {
    document.head.append(element("link", { rel: "stylesheet", href: new URL("figd.css", import.meta.url).href }));
    api.addEventListener("figd.chart", ({ detail }) => {
      const node = findNode(detail.node);
      if (node) chartOf(node).draw(detail);
    });
  },
  nodeCreated(node) {
    if (node.comfyClass === "FIGD_KSampler") chartOf(node);
    if (node.comfyClass === "FIGD_PaletteEnergy") addPaletteEditor(node);
  },
});
