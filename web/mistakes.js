/** Puts the pack's error messages, which say how to mend a mistake, where they are seen. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { watchQueueing } from "./queueing.js";

const TOAST_MS = 15000;

function tell(summary, detail) {
  // Without that tab, the host opens a dialog with the message. With it, the message is two clicks away.
  if (!app.extensionManager.setting.get("Comfy.RightSidePanel.ShowErrorsTab")) return;
  app.extensionManager.toast.add({ severity: "error", summary, detail, life: TOAST_MS });
}

/** The host blames every input that a node's validation read. This keeps those that the message names, or else the first. */
function explain(nodeErrors) {
  for (const refused of Object.values(nodeErrors ?? {})) {
    const ours = refused.errors.filter(({ type }) => type === "custom_validation_failed");
    if (!refused.class_type.startsWith("FIGD_") || !ours.length) continue;
    const message = ours[0].details.replace(/^\w+ - /, "");
    const named = ours.filter(({ extra_info }) => message.includes(`'${extra_info.input_name}'`));
    refused.errors = [...refused.errors.filter((error) => !ours.includes(error)), ...(named.length ? named : [ours[0]])];
    tell(LiteGraph.registered_node_types[refused.class_type].title, message);
  }
}

export function explainMistakes() {
  watchQueueing((reply) =>
    reply.then(
      ({ node_errors }) => explain(node_errors),
      ({ response }) => explain(response?.node_errors),
    ),
  );
  api.addEventListener("execution_error", ({ detail: { exception_type, exception_message, node_type, traceback } }) => {
    // A guided model raises its errors inside any sampler.
    const ours = node_type?.startsWith("FIGD_") || /figd/i.test(traceback?.at(-1));
    if (ours && exception_type === "ValueError") tell("The run stopped", exception_message.trim());
  });
}
