// Pi has no permissions of its own. This extension asks turnlog before each tool that is not read-only.
const NAME = "turnlog-gate";
const READ_ONLY = ["read", "grep", "find", "ls"];
const DEFAULTS = ["read", "bash", "edit", "write"];

// Pi resumes with the tools of the session's last turn, so a turn at `read` would disarm all that follow it.
function restoreTools(pi, ctx) {
  const active = pi.getActiveTools();
  if (!READ_ONLY.every((name) => active.includes(name)) || active.includes("bash")) return;
  if (!pi.getAllTools().some((tool) => tool.name === "bash")) return; // `--tools` rules this turn too
  const setting = pi.getSettings().defaultTools ?? DEFAULTS;
  const plain = setting.filter((entry) => !/^[+-]/.test(entry));
  const wanted = new Set(plain.length || !setting.length ? plain : DEFAULTS);
  for (const entry of setting) {
    if (entry[0] === "+") wanted.add(entry.slice(1));
    if (entry[0] === "-") wanted.delete(entry.slice(1));
  }
  const removed = ctx.sessionManager.getBranch().findLast((entry) => entry.message?.toolsRemoved?.length);
  const extensions = [...active, ...(removed?.message.toolsRemoved.map((tool) => tool.name) ?? [])];
  pi.setActiveTools([...wanted, ...extensions.filter((name) => ![...READ_ONLY, ...DEFAULTS].includes(name))]);
}

export default function (pi) {
  // turnlog sends no prompt until this has told it that the gate is in place, and which tools there are.
  pi.on("session_start", (_event, ctx) => {
    restoreTools(pi, ctx);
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
