// Finds the run of a call from its arguments alone: while the call still waits, or after a reload has lost its reply.

const LOOKUP_CHARS = 30_000;
const TURNS_COMPARED = 10;

const squeezed = (text) => text.replace(/\s+/g, "");

/** Whether a title may be the start of this prompt. */
function begins(prompt, title = "") {
  return squeezed(prompt).includes(squeezed(title.replace(/…$/, "")));
}

async function hasPrompt(get, run, prompt) {
  const { text, nextCursor } = await get({ id: run.id, part: "prompt", maxChars: LOOKUP_CHARS });
  return nextCursor ? squeezed(prompt).startsWith(squeezed(text)) : squeezed(prompt) === squeezed(text);
}

/**
 * The run's id, or nothing unless exactly one run fits: Allow and Stop must never reach another.
 *
 * Until the reply is `overdue` only a live run counts, since one that has ended may be an earlier try at the same
 * prompt. Nor is a whole session read until then, which takes a scope that a host may ask its user for.
 */
async function findRun(get, { operation, interactionId, runId, sessionId, prompt, target, workspace, operationId }, overdue) {
  if (operation === "respond") return (await get({ id: interactionId })).interaction.runId;
  if (operation === "stop" && runId) return runId;
  if (!prompt) return overdue ? (await get({ id: sessionId })).runs.at(-1)?.id : undefined;

  const starts = operation === "start";
  const { sessions: recent = [] } = await get({ maxChars: LOOKUP_CHARS });
  const fits = (session) => begins(prompt, session.title) && (!workspace || session.workspace === workspace);
  const sessions = starts ? recent.filter(fits) : [recent.find(({ id }) => id === sessionId) ?? { id: sessionId }];
  const found = [];
  for (const { id, status, activeRunId } of sessions) {
    let ids = status === "running" && activeRunId ? [activeRunId] : [];
    if (overdue) {
      const { runs } = await get({ id, maxChars: LOOKUP_CHARS });
      ids = runs.filter((row) => begins(prompt, row.title)).slice(-TURNS_COMPARED).map((row) => row.id);
    }
    for (const candidate of ids) {
      const { run } = await get({ id: candidate });
      const same = run.trigger === "subagent"
        && (overdue || isLive(run))
        && !(starts && run.parentRunId)
        && (!target || [run.provider, run.triggerMeta?.profile].includes(target))
        && (run.triggerMeta?.operationId ?? "") === (operationId ?? "");
      if (same && (await hasPrompt(get, run, prompt))) found.push(run.id);
    }
  }
  return found.length === 1 ? found[0] : undefined;
}
