/** One energy on the result panel: bars for the first prediction and for the result, and its course if it was measured in several steps. */
import { div, element, shape } from "./dom.js";

// Each is legible on both the light and the dark theme.
const COLORS = ["#e8833a", "#3d9be9", "#43ad67", "#d45fb5", "#b59b1c", "#8f7ff0"];

const figure = (value) => String(Number(value.toPrecision(3)));

function verdict(before, after, step, pushesAway) {
  const percent = Math.round((100 * Math.abs(after - before)) / Math.abs(before));
  const change = after > 0 && after < before ? Math.min(percent, 99) : percent;
  if (after === before || change === 0) return `as in step ${step}`;
  const amount = Number.isFinite(change) ? `${change}% ` : "";
  return after < before ? `${amount}closer than in step ${step}` : `${amount}further than in step ${step}${pushesAway ? ", as asked" : ""}`;
}

function bar(kind, label, value, longest) {
  const fill = div(`figd-fill figd-${kind}`);
  fill.style.width = `${(100 * Math.max(0, value)) / (longest || 1)}%`;
  return [div("figd-faint", label), div("figd-track", fill), div("figd-figure", figure(value))];
}

/** It fills its own range, as the bars give the size of the change and some energies only ever move by a few percent. */
function course(points) {
  const values = points.map(([, value]) => value);
  const [low, high, first, last] = [Math.min(...values), Math.max(...values), points[0][0], points.at(-1)[0]];
  const place = ([step, value]) => `${(step - first) / (last - first)},${high === low ? 0.5 : (high - value) / (high - low)}`;
  const line = shape("polyline", { points: points.map(place).join(" ") });
  return div(
    "figd-course",
    div("figd-scale", div("", figure(high)), div("", figure(low))),
    div("figd-plot", shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, line)),
    div("figd-steps", div("", `step ${first}`), div("", `step ${last}`)),
  );
}

export function chart({ name, points, when, pushes_away, result }, index, running) {
  const made = div("figd-energy");
  made.style.setProperty("--figd-color", COLORS[index % COLORS.length]);
  const heading = (text) => div("figd-heading", element("b", {}, `${name}: ${text}`), div("figd-faint", when));
  if (!points.length) {
    made.append(heading(running ? "still to come" : "not measured"));
    return made;
  }
  const [[first, before], [last, latest]] = [points[0], points.at(-1)];
  const [label, after] = result === null ? [`step ${last}`, latest] : ["result", result];
  const longest = Math.max(before, after);
  made.append(
    heading(verdict(before, after, first, pushes_away)),
    div("figd-bars", ...bar("before", `step ${first}`, before, longest), ...bar("after", label, after, longest)),
  );
  if (last > first) made.append(course(points));
  return made;
}
