import { api } from "../../scripts/api.js";

/** Calls `watch` with the promise of the server's reply to each prompt, before the host reads it. No event gives that. */
export function watchQueueing(watch) {
  const queuePrompt = api.queuePrompt;
  api.queuePrompt = function (...given) {
    const reply = queuePrompt.apply(this, given);
    watch(reply);
    return reply;
  };
}
