// Draws the card. Every string becomes a text node, so nothing that an agent says can become markup.

const STATUS = {
  queued: "Queued", running: "Running", waiting: "Needs you", completed: "Completed", failed: "Failed", cancelled: "Cancelled",
};
const VERDICT = { passed: "Checks passed", failed: "Checks failed", error: "Checks could not be run" };
const INVISIBLE = /((?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc\u{1d159}])\1*/gu;
// Prose needs joiners, for emoji and many scripts. There, only what controls or reorders is marked.
const UNRULY = /([\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069])\1*/gu;
const STORED_CUT = "\n[cut: too long to show whole]";
const STORED_LINE_CHARS = 2000;
const FILES_SHOWN = 12;
// Another request may come to lie under the pointer, where the second half of a double click would answer it unread.
const ARMING_MS = 600;

const isLive = (run) => ["queued", "running", "waiting"].includes(run.status);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const time = (at) => new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
/** Unknown if changes were not tracked, or if the list may have been cut and came without a count. */
const fileCount = (receipt) => receipt?.fileCount ?? (receipt?.truncated ? undefined : receipt?.files?.length);

function marked(text, suspects) {
  const nodes = [];
  let from = 0;
  for (const { 0: all, 1: one, index } of text.matchAll(suspects)) {
    const code = one.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    nodes.push(text.slice(from, index), el("span.unseen", `U+${code}${all === one ? "" : `×${all.length / one.length}`}`));
    from = index + all.length;
  }
  return [...nodes, text.slice(from)];
}

/** `el("p.muted", "text", node)`. Children that are false, 0 or absent are left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  for (const child of children.flat().filter(Boolean)) {
    for (const part of typeof child === "string" ? marked(child, UNRULY) : [child]) node.append(part);
  }
  return node;
}

const exact = (tag, text) => el(`${tag}.exact`, marked(text, INVISIBLE));
const button = (kind, label, onclick) => Object.assign(el(`button${kind}`, label), { type: "button", onclick });
const scrolling = (node, ariaLabel) => {
  node.classList.add("scroll");
  return Object.assign(node, { tabIndex: 0, role: "group", ariaLabel });
};

const drawn = new Map();

/** Draws a part again only when its data has changed, so that a poll leaves focus, selection and scrolling alone. */
function draw(id, data, build) {
  const key = JSON.stringify(data || null);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  document.getElementById(id).replaceChildren(...(data ? [build(data)].flat(2).filter(Boolean) : []));
}

function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return seconds ? `${seconds} s` : "under 1 s";
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** The one line for a reply that has no run. */
function lineOf(reply) {
  const { operation, error, dryRun, queued } = reply;
  if (error) return error.message;
  if (queued) return `The ${operation} is queued, and not done yet.`;
  // A reply that was cut may lack some of its rows.
  const some = (rows, noun) => `${reply.truncated || reply.nextCursor ? "at least " : ""}${counted(rows?.length ?? 0, noun)}`;
  const files = some(reply.files, "file");
  if (dryRun) return `A dry run of ${operation}, on ${files}. Nothing was changed.`;
  const lines = {
    describe: `Found ${some(reply.providers?.filter((each) => each.available), "agent")} and ${some(reply.workspaces, "workspace")}.`,
    list: `Listed ${counted(reply.sessions?.length ?? 0, "session")}.`,
    revert: `Reverted ${files}.`,
    apply: `Applied ${files} to the workspace.`,
    commit: reply.commit ? `The session's work is in the commit ${reply.commit.slice(0, 10)}.` : "Nothing was committed.",
    publish: `${reply.pushed ? `Pushed ${some(reply.pushed, "commit")}.` : "There was nothing new to push."} ${reply.url ?? ""}`,
    discard: "Discarded the session's worktree.",
    delete: "Deleted the session.",
  };
  return lines[operation] ?? (reply.truncated ? "The reply was cut too short to show." : "The session has no run.");
}

function headOf(run) {
  const facts = [run.provider, run.workspace, run.machine, run.toolCallCount && counted(run.toolCallCount, "call")];
  if (!isLive(run) && run.durationMs !== undefined) facts.push(duration(run.durationMs));
  const tone = run.status === "completed" && run.verdict && run.verdict !== "passed" ? "muted" : run.status;
  return { title: run.title ?? run.id, status: run.status, tone, facts: facts.filter(Boolean).join(" · ") };
}

function head({ title, status, tone, facts }) {
  return [
    el("div.grow", el("h1.clipped", title), el("p.muted", facts)),
    el(`span.pill.${tone}`, STATUS[status] ?? status),
  ];
}

function doingOf(run) {
  if (run.machineLastHeardAt) return `Its machine was last heard from on ${time(run.machineLastHeardAt)}.`;
  const others = (ids) => (ids.includes(",") ? `${ids.split(",").length} other runs` : "another run");
  const later = run.notBefore ? ` It will not start before ${time(run.notBefore)}.` : "";
  if (run.waitingFor) return `Waiting for ${run.waitingFor.replace(/run_\w+(, run_\w+)*/, others)}.${later}`;
  if (run.status !== "running") return null;
  return run.activity ? `${run.activity[0].toUpperCase()}${run.activity.slice(1)}…` : "Working…";
}

function outcome(status, exitCode) {
  return el(`span.fixed.${status}`, exitCode ? `exit ${exitCode}` : status === "completed" ? "done" : status);
}

function callList(calls) {
  const row = ({ title, status, exitCode }) => el("li.row", el("code.grow.clipped", title), outcome(status, exitCode));
  return Object.assign(el("ul", calls.map(row)), { ariaLabel: "Latest calls" });
}

/** A `brief` one leaves out the lines of a file's header that only repeat its name, or name its blobs. */
function patch(text, brief = false) {
  const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
  let inHeader = false;
  const lines = text.replace(/\n$/, "").split("\n").map((line) => {
    const opens = line.startsWith("diff --git ");
    inHeader = opens || (inHeader && !line.startsWith("@@"));
    if (brief && inHeader && /^(index|---|\+\+\+) /.test(line)) return null;
    return exact(`span${opens ? ".file" : inHeader ? ".muted" : kinds[line[0]] ?? ""}`, line);
  });
  return el("pre.patch", lines);
}

/** Whether any of a request is missing: cut to fit the reply, or already when it was stored. */
function isCut({ truncated, title, command, detail, diff, paths = [], options = [] }) {
  const lines = [...paths, ...options, command ? "" : title ?? ""];
  return Boolean(truncated)
    || [command, detail, diff].some((text) => text?.includes(STORED_CUT))
    || lines.some((line) => line.length >= STORED_LINE_CHARS && line.endsWith("…"));
}

function consoleLink(url, open) {
  if (!url) return null;
  return host.can.openLinks ? button(".link", "Open in the console", () => open(url)) : el("span.muted", url);
}

/** All of a request stands above its buttons, and none of it scrolls or folds away. */
function request(ask, run, { respond, open }) {
  const cut = isCut(ask);
  const question = ask.kind === "question";
  const wish = { question: "has a question", plan: "proposes a plan" }[ask.kind]
    ?? (ask.command ? "wants to run a command" : ask.diff ? "wants to change files" : "asks for permission");
  const repeats = ask.command && (ask.command.includes(ask.title) || ask.title?.endsWith(ask.command));
  const shown = [
    ask.title && !repeats && el("p", marked(ask.title, INVISIBLE)),
    ask.command && exact("pre", ask.command),
    ask.paths && el("ul", ask.paths.map((path) => el("li", exact("code", path)))),
    ask.detail && (ask.kind === "permission" ? exact("pre", ask.detail) : el("p.words", marked(ask.detail, INVISIBLE))),
    ask.diff && patch(ask.diff),
  ];
  const node = el("section.request", el("h2", `${run.provider ?? "The agent"} ${wish}`));
  node.append(...(cut ? [scrolling(el("div", shown), "The start of the request")] : shown.filter(Boolean)));
  if (node.querySelector(".unseen")) {
    node.append(el("p.note.failed", "This request holds invisible or direction-changing characters. They are marked above."));
  }
  if (cut) {
    const where = run.url ? "in the console" : "with the turnlog command";
    node.append(el("p.note.caution", `This request is too long to show whole here. Read and answer it ${where}.`));
  }
  if (!host.can.serverTools || run.trigger !== "subagent") return node;

  const label = question ? "Your answer" : "If you deny it, say why (optional)";
  const field = Object.assign(el("textarea"), { rows: question ? 2 : 1, placeholder: label, ariaLabel: label });
  const enable = (on) => node.querySelectorAll("button:not(.link)").forEach((each) => (each.disabled = !on));
  const answer = async (decision, message) => {
    if (question && decision === "allow" && !message) return field.focus();
    enable(false);
    if (!(await respond(ask.id, decision, message))) enable(true);
  };
  const allow = () => answer("allow", question ? field.value.trim() : "");
  const deny = button("", question ? "Decline" : "Deny", () => answer("deny", field.value.trim()));
  if (cut) node.append(el("div.buttons", deny, consoleLink(run.url, open)));
  else {
    const options = question ? ask.options ?? [] : [];
    if (options.length) node.append(el("div.buttons", options.map((each) => button("", each, () => answer("allow", each)))));
    node.append(field, el("div.buttons", button(".primary", question ? "Answer" : "Allow", allow), deny));
  }
  return node;
}

let arming;

/** A request stays as it is while it is open, with what was typed into it. */
function drawRequests(asks, run, actions) {
  const place = document.getElementById("requests");
  const wanted = new Map(asks.map((ask) => [`${ask.id} ${isCut(ask)}`, ask]));
  const gone = [...place.children].filter((node) => !wanted.delete(node.key));
  if (!gone.length && !wanted.size) return;
  place.classList.add("moving");
  clearTimeout(arming);
  arming = setTimeout(() => place.classList.remove("moving"), ARMING_MS);
  for (const node of gone) node.remove();
  for (const [key, ask] of wanted) place.append(Object.assign(request(ask, run, actions), { key }));
}

function fileRow({ path, oldPath, change, added, removed, notByAgent }) {
  const notes = [change !== "modified" && change, notByAgent && "not by the agent"].filter(Boolean).join(", ");
  return el(
    "li.row",
    el("span.grow", exact("code", oldPath ? `${oldPath} → ${path}` : path ?? "…"), notes && el("span.muted", ` ${notes}`)),
    added && el("span.fixed.added", `+${added}`),
    removed && el("span.fixed.removed", `−${removed}`),
  );
}

function ending({ error, verdict, result, truncated, revertedBy, receipt = {} }) {
  const { warnings = [], checks = [], files } = receipt;
  const count = fileCount(receipt);
  const listed = files?.slice(0, FILES_SHOWN) ?? [];
  const check = ({ name, status, exitCode, output }) => el(
    "li",
    el("div.row", el("code.grow", name), outcome(status, exitCode)),
    status !== "passed" && output && scrolling(el("pre", output), `The output of ${name}`),
  );
  return [
    error && el("p.note.failed", error.message, error.retryAt && ` The limit ends on ${time(error.retryAt)}.`),
    verdict && el("div", el(`h2.${verdict}`, VERDICT[verdict]), el("ul", checks.map(check))),
    warnings.map((warning) => el("p.note.caution", warning)),
    result && el("div", el("h2", "The agent's answer"), scrolling(el("p.words", result), "The agent's answer")),
    truncated && el("p.muted", "Some of this was cut to fit. The console has all of it."),
    revertedBy && el("p.note.caution", "These changes have since been reverted, in whole or in part."),
    (count !== undefined || listed.length) && el(
      "div",
      el("h2", count ? `${counted(count, "file")} changed` : listed.length ? "Changed files" : "No files changed"),
      el("ul", listed.map(fileRow)),
      (count ?? files.length) > listed.length && el("p.muted", count ? `and ${count - listed.length} more` : "and more"),
    ),
  ];
}

function render({ line, run, calls, fresh, continued, diff, problem, stopping, replaced }, actions) {
  const shown = !line && !replaced && run;
  const live = shown && isLive(run);
  if (replaced) line = { text: "A newer card shows this run.", action: "showHere" };
  draw("line", line, ({ text, bad, action }) => [
    el(bad ? "p.grow.failed" : "p.grow.muted", text),
    action && button(".link", "Show it here", actions[action]),
  ]);
  draw("head", shown && headOf(run), head);
  const follows = continued && "This turn continues an earlier one, whose own changes are in the console.";
  draw("doing", shown && (live ? doingOf(run) : follows), (text) => el("p.muted", text));
  const held = (id) => run?.pending?.some((ask) => ask.toolCallId === id);
  const latest = calls.map(({ id, title, name, status, exitCode }) => (
    { title: title ?? name, status: held(id) ? "waiting" : status, exitCode }
  ));
  draw("calls", live && latest.length && latest, callList);
  // The tool's own reply may be an old one, played again after a reload.
  drawRequests(live && (fresh || !host.can.serverTools) ? run.pending ?? [] : [], run, actions);
  draw("end", shown && !live && run, ending);
  draw("diff", shown && diff?.text && diff, ({ text, nextCursor }) => [
    scrolling(patch(text, true), "Diff"),
    nextCursor && el("p.muted", "This is the start of the diff. The console has all of it."),
  ]);
  draw("problem", !replaced && problem, ({ text, retry }) => [
    el("p.grow.note.failed", text),
    retry && button("", "Try again", actions.retry),
  ]);
  const stoppable = live && fresh && run.trigger === "subagent";
  draw("actions", shown && { url: run.url, stoppable, stopping, still: live && !host.can.serverTools }, ({ url, still }) => [
    stoppable && Object.assign(button("", stopping ? "Stopping…" : "Stop", actions.stop), { disabled: stopping }),
    consoleLink(url, actions.open),
    still && el("span.muted", "This host does not let the card update."),
  ]);
  host.fit();
}
