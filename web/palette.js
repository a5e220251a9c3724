/** The palette editor. The text stays the source of truth: the editor shows what the server reads in it, and edits by writing it. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { div, element } from "./dom.js";
import { addPanel, refreshPanels } from "./panel.js";

const HEIGHT = 130;
const BYPASSED = 4; // a node's mode, which the global LiteGraph does not name
const NEW_COLOR = "#808080";
const RETRY_MS = 1000;
const TYPING_PAUSE_MS = 800; // after which a share counts as changed, though its box still has the focus

const asText = (colors) => colors.map(({ hex, share }) => (share === null ? hex : `${hex} ${share}%`)).join(", ");

/** Makes all that has changed one step of undo, and has the host save it for a reload. */
function commit() {
  app.canvas.emitBeforeChange();
  app.canvas.emitAfterChange();
}

/** If the shares leave nothing over, they shrink to make room for an equal part. */
function withNewColor(colors) {
  const total = colors.reduce((sum, { share }) => sum + (share ?? 0), 0);
  const scale = total < 100 ? 1 : (100 * colors.length) / (colors.length + 1) / total;
  const scaled = (share) => (share === null || scale === 1 ? share : Number((share * scale).toPrecision(3)));
  return [...colors.map(({ hex, share }) => ({ hex, share: scaled(share) })), { hex: NEW_COLOR, share: null }];
}

/** A link from a muted or bypassed node gives nothing. */
function isFed(node, name) {
  const slot = node.findInputSlot(name);
  if (slot < 0 || !node.isInputConnected(slot)) return false;
  const source = node.getInputNode(slot);
  const passesOn = source?.inputs.some(({ type }, index) => source.isInputConnected(index) && type === node.inputs[slot].type);
  return source?.mode !== LiteGraph.NEVER && (source?.mode !== BYPASSED || passesOn);
}

function whyUnused(node) {
  if (isFed(node, "image")) return "The colours come from the connected image. Preview the swatch output to see them.";
  if (isFed(node, "colors")) return "The colours come from the connected text. Preview the swatch output to see them.";
}

/** The controls of the colour at `index`. They are updated in place, so that the focus stays. */
function swatch(index, edit) {
  const picker = element("input", { type: "color", title: "Pick this colour" });
  const title = "Its share in percent. Left empty, it goes where it suits the picture.";
  const share = element("input", { type: "number", min: 0, max: 100, step: "any", placeholder: "free", title });
  const remove = element("button", { title: "Remove" }, "×");
  const change = (values) => edit((colors) => colors.with(index, { ...colors[index], ...values }));
  let pause;
  picker.oninput = () => change({ hex: picker.value });
  share.oninput = () => {
    change({ share: share.value === "" ? null : Math.max(0, Number(share.value)) });
    clearTimeout(pause);
    pause = setTimeout(commit, TYPING_PAUSE_MS);
  };
  share.onchange = commit;
  picker.onchange = () => {
    commit();
    // The host ignores Ctrl+Z while an input has the focus.
    picker.closest(".figd-content").focus();
  };
  remove.onclick = ({ detail: clicks }) => {
    // The second click of a double click would hit the colour that has moved up.
    if (clicks > 1) return;
    edit((colors) => colors.toSpliced(index, 1));
    commit();
  };
  return div("figd-swatch", picker, share, remove);
}

function fill({ children: [picker, share] }, color) {
  if (picker.value !== color.hex) picker.value = color.hex;
  // What is being typed, such as "12.", must stay as it is.
  if ((share.value === "" ? null : Number(share.value)) !== color.share) share.value = color.share ?? "";
}

function piece(part, { hex }) {
  const made = element("span");
  Object.assign(made.style, { flexGrow: part, background: hex });
  return made;
}

export function addPaletteEditor(node) {
  const text = node.widgets.find(({ name }) => name === "colors");
  const [bar, message] = [div("figd-bar"), div("figd-warning")];
  const add = element("button", { title: "Add a colour" }, "+");
  const controls = element("fieldset", { className: "figd-swatches" }, add);
  const unused = div("figd-hint");
  const content = div("figd-content figd-palette", unused, bar, message, controls);
  // The colours that `source` holds. They may be edited only while that is still the node's text.
  let palette = { source: null, colors: [] };
  let asked = null;
  let offline = false;

  function edit(change) {
    if (palette.source !== text.value) return draw();
    const colors = change(palette.colors);
    palette = { source: asText(colors), colors, parts: colors.length === palette.colors.length ? palette.parts : [] };
    asked = null;
    text.value = palette.source;
    text.callback?.(text.value);
    draw();
  }

  async function read(source) {
    asked = source;
    try {
      const answer = await (await api.fetchApi("/figd/palette", { method: "POST", body: source })).json();
      if (source === text.value) palette = { source, ...answer };
      else if (source === asked) asked = null;
      offline = false;
    } catch {
      offline = true;
      setTimeout(() => {
        asked = null;
        refreshPanels();
      }, RETRY_MS);
    }
    refreshPanels();
  }

  function draw() {
    if (text.value !== asked) read(text.value);
    const { source, colors, parts = [], error } = palette;
    const stale = source !== text.value;
    unused.textContent = whyUnused(node) ?? "";
    message.textContent = stale ? (offline ? "Waiting for the server to read the colours…" : "") : (error ?? "");
    bar.replaceChildren(...parts.map((part, index) => piece(part, colors[index])));
    controls.disabled = stale;
    // Adding to a text that cannot be read would wipe it.
    add.disabled = colors.length === 0 && text.value.trim() !== "";
    while (controls.children.length - 1 < colors.length) add.before(swatch(controls.children.length - 1, edit));
    while (controls.children.length - 1 > colors.length) add.previousSibling.remove();
    colors.forEach((color, index) => fill(controls.children[index], color));
  }

  add.onclick = () => {
    edit(withNewColor);
    commit();
  };
  const callback = text.callback;
  text.callback = function (...given) {
    refreshPanels();
    return callback?.apply(this, given);
  };
  addPanel(node, content, { least: HEIGHT }, draw);
}
