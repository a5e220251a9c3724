import { addPanel, element, shape } from "./dom.js";

// Each is legible on both the light and the dark theme.
const COLORS = ["#e8833a", "#3d9be9", "#43ad67", "#d45fb5", "#b59b1c", "#8f7ff0"];
const PLOT_HEIGHT = 100;
const WINDOW_HEIGHT = 5;

const charts = new WeakMap();
const figure = (value) => Number(value.toPrecision(3));
const colorOf = (index) => COLORS[index % COLORS.length];

/** Energies have units of their own, so each line is drawn against its first value. */
function plot({ steps, lines }) {
  const relative = lines.map(({ points }) => points.map(([step, value]) => [step, value / (points[0][1] || 1)]));
  const top = 1.08 * Math.max(1, ...relative.flat().map(([, value]) => value));
  const height = PLOT_HEIGHT + WINDOW_HEIGHT * lines.length;
  const svg = shape("svg", { viewBox: `0 0 ${steps || 1} ${height}`, preserveAspectRatio: "none" });
  svg.append(shape("line", { class: "figd-axis", x2: steps, y1: PLOT_HEIGHT, y2: PLOT_HEIGHT }));
  lines.forEach(({ window: [first, last] }, index) => {
    const color = colorOf(index);
    const points = relative[index].map(([step, value]) => `${step + 0.5},${PLOT_HEIGHT * (1 - value / top)}`);
    // The first point is doubled so that a single step shows as a dot.
    svg.append(shape("polyline", { points: [...points.slice(0, 1), ...points].join(" "), stroke: color }));
    if (first === undefined) return;
    const y = PLOT_HEIGHT + WINDOW_HEIGHT * index + 1;
    svg.append(shape("rect", { x: first, width: last + 1 - first, y, height: WINDOW_HEIGHT - 1.5, fill: color }));
  });
  return svg;
}

function legend({ name, points }, index) {
  const mark = element("span", { className: "figd-mark" });
  mark.style.background = colorOf(index);
  const values = points.length ? `${figure(points[0][1])} → ${figure(points.at(-1)[1])}` : "";
  return element("div", { className: "figd-legend" }, mark, element("span", {}, name), element("span", {}, values));
}

export function chartOf(node) {
  if (!charts.has(node)) {
    const hint = element("div", { className: "figd-hint" }, "Each energy is charted here while it guides.");
    const panel = element("div", { className: "figd-panel figd-chart" }, hint);
    addPanel(node, "figd_chart", panel, 170);
    // Early versions of Nodes 2.0 read a node's widgets only when it is added, and miss a panel that comes later.
    if (node.graph && LiteGraph.vueNodesMode) setTimeout(() => panel.isConnected || node.graph?.onNodeAdded?.(node), 200);
    charts.set(node, {
      draw(chart) {
        const warnings = chart.warnings.map((text) => element("div", { className: "figd-warning" }, text));
        panel.replaceChildren(...warnings, ...(chart.lines.length ? [plot(chart)] : []), ...chart.lines.map(legend));
      },
    });
  }
  return charts.get(node);
}
