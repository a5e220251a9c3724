/** The host shows a node's refusal once for every input that its validation read. This leaves it where it belongs. */
import { watchQueueing } from "./queueing.js";

/** Keeps the inputs that the message names, or else the first. */
function narrow(nodeErrors) {
  for (const refused of Object.values(nodeErrors ?? {})) {
    const ours = refused.errors.filter(({ type }) => type === "custom_validation_failed");
    if (!refused.class_type.startsWith("FIGD_") || !ours.length) continue;
    const message = ours[0].details.replace(/^\w+ - /, "");
    const named = ours.filter(({ extra_info }) => message.includes(`'${extra_info.input_name}'`));
    refused.errors = [...refused.errors.filter((error) => !ours.includes(error)), ...(named.length ? named : [ours[0]])];
  }
}

export function narrowMistakes() {
  watchQueueing((reply) =>
    reply.then(
      ({ node_errors }) => narrow(node_errors),
      ({ response }) => narrow(response?.node_errors),
    ),
  );
}
