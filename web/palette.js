import { api } from "../../scripts/api.js";
import { addPanel, element } from "./dom.js";

const NEW_COLOR = "#808080";
// The text can change by typing, undo, a loaded workflow or another extension, and no one event covers them all.
const WATCH_MS = 200;

const asText = (colors) => colors.map(({ hex, share }) => (share === null ? hex : `${hex} ${share}%`)).join(", ");

function swatch(color, part, write, remove) {
  const picker = element("input", { type: "color", value: color.hex, title: "Pick this colour" });
  const placeholder = part === undefined ? "%" : `${Math.round(100 * part)}%`;
  const title = "Its share in percent. Left empty, it splits what the others leave.";
  const share = element("input", { type: "number", min: 0, max: 100, value: color.share ?? "", placeholder, title });
  picker.onchange = share.onchange = () => {
    color.hex = picker.value;
    color.share = share.value === "" ? null : Math.max(0, Number(share.value));
    write();
  };
  return element("div", { className: "figd-swatch" }, picker, share, element("button", { title: "Remove", onclick: remove }, "×"));
}

function bar(colors, parts) {
  const pieces = parts.map((part, index) => {
    const piece = element("span");
    Object.assign(piece.style, { flexGrow: part, background: colors[index].hex });
    return piece;
  });
  return element("div", { className: "figd-bar" }, ...pieces);
}

/** The text stays the source of truth: the editor shows what the server reads in it, and edits by writing it. */
export function addPaletteEditor(node) {
  const text = node.widgets.find(({ name }) => name === "colors");
  const panel = element("div", { className: "figd-panel figd-palette" });
  addPanel(node, "figd_palette", panel, 112);

  function draw({ colors, parts = [], error }) {
    const write = () => {
      text.value = asText(colors);
      text.callback?.(text.value);
    };
    const remove = (color) => () => write(colors.splice(colors.indexOf(color), 1));
    const add = () => write(colors.push({ hex: NEW_COLOR, share: null }));
    // Adding to a text that cannot be read would wipe it.
    const disabled = colors.length === 0 && text.value.trim() !== "";
    const swatches = colors.map((color, index) => swatch(color, parts[index], write, remove(color)));
    panel.replaceChildren(
      error ? element("div", { className: "figd-warning" }, error) : bar(colors, parts),
      element("div", { className: "figd-swatches" }, ...swatches, element("button", { title: "Add a colour", onclick: add, disabled }, "+")),
    );
  }

  let shown;
  let wasPlaced = false;
  const watcher = setInterval(async () => {
    if (wasPlaced && !node.graph) return clearInterval(watcher);
    wasPlaced ||= Boolean(node.graph);
    if (!node.graph || text.value === shown) return;
    const asked = (shown = text.value);
    const palette = await (await api.fetchApi("/figd/palette", { method: "POST", body: asked })).json();
    if (asked === shown) draw(palette);
  }, WATCH_MS);
}
