// Pi has no permissions of its own. This extension asks turnlog before each tool that is not read-only.
const NAME = "turnlog-gate";
const READ_ONLY = ["read", "grep", "find", "ls"];

export default function (pi) {
  // turnlog sends no prompt until this has told it that the gate is in place, and which tools there are.
  pi.on("session_start", (_event, ctx) => {
    ctx.ui.setStatus(NAME, JSON.stringify(pi.getActiveTools()));
  });

  pi.on("tool_call", async (event, ctx) => {
    if (READ_ONLY.includes(event.toolName)) return undefined;
    const call = { toolCallId: event.toolCallId, toolName: event.toolName, input: event.input };
    const reply = await ctx.ui.input(NAME, JSON.stringify(call), { signal: ctx.signal });
    const verdict = reply ? JSON.parse(reply) : { reason: "Operation aborted" };
    return verdict.allowed === true ? undefined : { block: true, reason: verdict.reason };
  });
}
