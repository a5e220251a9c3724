import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { element } from "./dom.js";
import { migrate } from "./migration.js";
import { explainMistakes } from "./mistakes.js";
import { addPaletteEditor } from "./palette.js";
import { refreshPanels } from "./panel.js";
import { addResultPanel } from "./result.js";
import { followRuns } from "./runs.js";

const GUIDING = "After a run, this shows how much closer each energy brought the picture.";
const DOING = "After a run, this says what was done.";
// Heights in pixels. A new node gets the usual one, and a saved node is enlarged only if it lacks the least.
const RESULT_PANELS = {
  FIGD_KSampler: { least: 200, hint: GUIDING },
  FIGD_ApplyGuidance: { least: 80, usual: 200, hint: GUIDING, idle: "No sampler took a step with this model in the last run." },
  FIGD_PaintImage: { least: 60, usual: 80, hint: DOING },
  FIGD_FuseSources: { least: 60, usual: 100, hint: DOING },
  FIGD_MergeEdit: { least: 60, usual: 100, hint: DOING },
  FIGD_JointSourceFusion: { least: 60, hint: DOING },
};

app.registerExtension({
  name: "figd",
  setup() {
    document.head.append(element("link", { rel: "stylesheet", href: new URL("figd.css", import.meta.url).href }));
    followRuns(refreshPanels);
    explainMistakes();
    api.addEventListener("graphChanged", refreshPanels);
    app.canvas.canvas.addEventListener("litegraph:set-graph", refreshPanels);
  },
  beforeConfigureGraph: migrate,
  afterConfigureGraph: refreshPanels,
  nodeCreated(node) {
    if (node.comfyClass in RESULT_PANELS) addResultPanel(node, RESULT_PANELS[node.comfyClass]);
    if (node.comfyClass === "FIGD_PaletteEnergy") addPaletteEditor(node);
    refreshPanels();
  },
});
