/** Gets the message of a node that refuses its inputs onto the host's own error card. */
import { watchQueueing } from "./queueing.js";

/**
 * The host repeats a refusal for every input that the validation read, and its card then only counts them. It quotes a
 * message if there is just one, of the type that is set here. That one goes to the first input that the message names.
 */
function reword(nodeErrors) {
  for (const refused of Object.values(nodeErrors ?? {})) {
    const ours = refused.errors.filter(({ type }) => type === "custom_validation_failed");
    if (!refused.class_type.startsWith("FIGD_") || !ours.length) continue;
    const details = ours[0].details.replace(/^\w+ - /, "");
    const names = [...details.matchAll(/'(\w+)'/g)].map(([, name]) => name);
    const [blamed = ours[0]] = names.flatMap((name) => ours.filter(({ extra_info }) => extra_info.input_name === name));
    const others = refused.errors.filter((error) => !ours.includes(error));
    refused.errors = [...others, { ...blamed, type: "exception_during_inner_validation", details }];
  }
}

export function explainMistakes() {
  watchQueueing((reply) =>
    reply.then(
      ({ node_errors }) => reword(node_errors),
      ({ response }) => reword(response?.node_errors),
    ),
  );
}
