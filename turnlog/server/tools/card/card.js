// Follows one run with `get`, one call at a time, and only while this is its newest card and can be seen.

const RUN_CHARS = 24_000;
const DIFF_CHARS = 20_000;
// Seconds between looks, which grow while nothing changes. An end or a request cuts the wait for a working run short.
const SOONEST = 2;
const LATEST = 15;
const RETRIES = 2;
const USUAL_WAIT = 30;
const REPLY_MARGIN = 10;
const WITH_A_RUN = ["start", "resume", "respond", "status", "stop"];
const NOTHING_YET = "Nothing to show yet. After a reload, ask for the session's status to get a new card.";
const LOST = "This card has lost its reply. Ask for the session's status to get a new one.";

/** What outlasts a reload: `runId`, `rank`, `told` and `continued`, or the `line` of a reply with no run. */
let saved = {};
let state = blank({ text: NOTHING_YET });
/** The call's arguments and when its reply is due, for as long as its run is not known. */
let sought = null;
let [connected, answered, visible, closed, looking] = [false, false, false, false, false];
let [pause, failures] = [SOONEST, 0];
let timer;

/** `fresh` is whether `get` has shown the run yet, and `replaced` the rank of the newest card, if that is another. */
function blank(line) {
  return { line, run: null, calls: [], fresh: false, diff: null, problem: null, stopping: false, replaced: false };
}

function show(changes) {
  Object.assign(state, changes);
  if (connected && !closed) render({ ...state, continued: saved.continued }, actions);
}

function remember(next) {
  saved = next;
  host.save(saved);
}

// Cards are ranked by the time of the run's last activity in their reply, which a reload does not change, and then by
// when they were first shown. Each announces itself, and a newer one answers.
const rankOf = (run) => [Date.parse(run.lastActivityAt ?? run.finishedAt ?? run.createdAt) || 0, Date.now(), Math.random()];
const tellCards = joinCards(({ runId, rank }) => {
  if (closed || !saved.runId || runId !== saved.runId || !Array.isArray(rank)) return;
  const lead = (state.replaced || saved.rank).map((part, index) => part - rank[index]).find(Boolean);
  if (lead > 0 && !state.replaced) announce();
  if (lead < 0) show({ ...blank(null), replaced: rank });
});
const announce = () => tellCards({ runId: saved.runId, rank: saved.rank });

/** Begins anew. Whatever is still on its way for the earlier `state` is dropped when it arrives. */
function restart(next, line = null, run = null) {
  [state, sought, pause, failures] = [blank(line), null, SOONEST, 0];
  remember(next);
  show({ run });
  if (saved.runId) announce();
  lookIn(0);
}

const follow = (next, run) => restart(next, run ? null : { text: "Reading the run…" }, run);
const say = (line) => restart({ line }, line);

const mayLook = () => visible && !closed && !state.replaced && host.can.serverTools && failures <= RETRIES;

function lookIn(seconds) {
  clearTimeout(timer);
  timer = setTimeout(look, seconds * 1000);
}

async function look() {
  const step = nextStep();
  if (looking || !step || !mayLook()) return;
  const mine = state;
  const outdated = () => state !== mine || state.replaced || closed;
  const get = async (args) => {
    if (!mayLook()) throw new DOMException("", "AbortError");
    const reply = await host.call("get", args);
    if (outdated()) throw new DOMException("", "AbortError");
    return reply;
  };
  let wait = 0;
  looking = true;
  try {
    wait = await step(get);
    failures = 0;
    if (state.problem?.reading) show({ problem: null });
  } catch (error) {
    if (error.name !== "AbortError" && !outdated()) wait = failed(error);
  }
  looking = false;
  lookIn(wait);
}

function nextStep() {
  if (sought) return seek;
  if (!saved.runId) return null;
  if (!state.fresh || isLive(state.run)) return readRun;
  return state.run.receipt?.files?.length && !state.diff ? readDiff : null;
}

/** A refusal is not tried again unasked, and anything else only twice: each try may put a dialog before the user. */
function failed(error) {
  failures = error instanceof Refusal && !error.retryable ? RETRIES + 1 : failures + 1;
  show({ problem: { text: `This card is not up to date. ${error.message}`, reading: true, retry: failures > RETRIES } });
  return SOONEST * failures ** 2;
}

// Each step gives the seconds until the next.

async function seek(get) {
  const { input, due } = sought;
  const overdue = Date.now() >= due;
  const runId = await findRun(get, input, overdue);
  if (runId) {
    const { run } = await get({ id: runId, maxChars: RUN_CHARS });
    follow({ runId, rank: rankOf(run) }, run);
    return 0;
  }
  if (overdue) {
    sought = null;
    show({ line: { text: LOST } });
  }
  pause = Math.min(LATEST, pause * 1.5);
  return pause;
}

async function readRun(get) {
  const began = Date.now();
  const waitSeconds = state.fresh && state.run.status !== "waiting" ? Math.round(pause) : 0;
  const { run, toolCalls = [] } = await get({ id: saved.runId, waitSeconds, maxChars: RUN_CHARS });
  if (run.nextRunId) {
    follow({ runId: run.nextRunId, rank: saved.rank, continued: true });
    return 0;
  }
  const [first, changed] = [!state.fresh, JSON.stringify(run) !== JSON.stringify(state.run)];
  pause = first || changed ? SOONEST : Math.min(LATEST, pause * 1.5);
  show({ line: null, run, calls: toolCalls, fresh: true });
  if (!isLive(run)) {
    tellModel(run);
    return 0;
  }
  if (run.status === "waiting") return pause;
  return waitSeconds ? Math.max(0, SOONEST - (Date.now() - began) / 1000) : 0;
}

async function readDiff(get) {
  const { text, nextCursor } = await get({ id: saved.runId, part: "diff", maxChars: DIFF_CHARS });
  show({ diff: { text, nextCursor } });
  return 0;
}

/** Only turnlog's own facts: a host may give this to its model as if the user had said it. */
function tellModel({ id, sessionId, status, verdict, error, receipt }) {
  if (saved.told || !host.can.updateModelContext) return;
  const files = fileCount(receipt);
  const text = [
    `The run ${id} of the session ${sessionId} has ended: ${status}${error ? ` (${error.code})` : ""}.`,
    verdict && `${VERDICT[verdict]}.`,
    files !== undefined && `${counted(files, "file")} changed.`,
    receipt?.warnings?.length && `Its receipt has ${counted(receipt.warnings.length, "warning")}.`,
    `Call get with id ${id} for its answer and receipt.`,
  ].filter(Boolean).join(" ");
  const told = () => saved.runId === id && remember({ ...saved, told: true });
  host.request("ui/update-model-context", { content: [{ type: "text", text }] }).then(told, () => {});
}

/** Whether it was done. It has no time limit, since a host may first ask its user, and it is never sent again unasked. */
async function act(args) {
  const hurry = () => {
    [pause, failures] = [SOONEST, 0];
    lookIn(0);
  };
  show({ problem: null });
  hurry();
  try {
    await host.call(SESSION_TOOL, { ...args, waitSeconds: 0 }, 0);
    return true;
  } catch (error) {
    show({ problem: { text: error.message } });
    return false;
  } finally {
    hurry();
  }
}

const actions = {
  respond: (interactionId, decision, message) => act({ operation: "respond", interactionId, decision, ...(message && { message }) }),
  async stop() {
    show({ stopping: true });
    if (!(await act({ operation: "stop", sessionId: state.run.sessionId, runId: state.run.id }))) show({ stopping: false });
  },
  async open(url) {
    const result = await host.request("ui/open-link", { url }).catch(() => ({ isError: true }));
    if (result?.isError) show({ problem: { text: `The host did not open ${url}` } });
  },
  retry() {
    failures = 0;
    show({ problem: null });
    lookIn(0);
  },
  showHere: () => follow({ ...saved, rank: [state.replaced[0], Math.max(Date.now(), state.replaced[1] + 1), Math.random()] }),
};

function onInput({ arguments: input = {} }) {
  if (answered || saved.runId || saved.line || !input.operation) return;
  const seconds = input.operation === "status" ? 0 : USUAL_WAIT;
  if (WITH_A_RUN.includes(input.operation)) {
    sought = { input, due: Date.now() + (Number(input.waitSeconds ?? seconds) + REPLY_MARGIN) * 1000 };
  }
  show({ line: { text: `Asked turnlog to ${input.operation === "status" ? "give the status" : input.operation}.` } });
  lookIn(SOONEST);
}

function onResult(result) {
  const reply = replyOf(result);
  if (!reply && !result.isError) {  // emptied by a reload
    if (sought) sought.due = 0;
    return lookIn(0);
  }
  if (answered) return;
  answered = true;
  const run = reply?.run;
  if (!run?.id) return say({ text: reply ? lineOf(reply) : textOf(result) ?? "The call failed.", bad: Boolean(result.isError || reply.error) });
  const known = host.can.serverTools && (saved.runId === run.id || saved.continued) ? saved : {};
  // The model has this reply too, so an end that it holds is no news.
  const told = known.told || (!isLive(run) && !run.nextRunId);
  if (known.runId) return remember({ ...known, told });
  follow({ runId: run.id, rank: rankOf(run), told }, run);
}

function onCancelled() {
  // A turn that was admitted goes on without its call.
  if (!answered && !saved.runId && !saved.line) show({ line: { text: "The call was cancelled. A turn that it had started goes on." } });
}

function begin(earlier) {
  connected = true;
  if (!answered && earlier?.runId && Array.isArray(earlier.rank)) follow(earlier);
  else if (!answered && earlier?.line) say(earlier.line);
  else show({});
  watchVisibility((now) => {
    if (now === visible) return;
    visible = now;
    if (visible && !looking) lookIn(sought ? SOONEST : 0);
  });
}

host.connect(begin, {
  "ui/notifications/tool-input": onInput,
  "ui/notifications/tool-result": onResult,
  "ui/notifications/tool-cancelled": onCancelled,
  "ui/resource-teardown"() {
    closed = true;
    clearTimeout(timer);
  },
});
