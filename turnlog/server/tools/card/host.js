// The card's host: JSON-RPC over postMessage, the theme, the size, saved state, and the other cards on the page.

const { tool: SESSION_TOOL, version: VERSION } = document.documentElement.dataset;
const ANSWER_MS = 90_000;

/** One of turnlog's own errors, as opposed to a call that did not get through. */
class Refusal extends Error {
  constructor({ message, retryable }) {
    super(message);
    this.retryable = retryable;
  }
}

const host = {
  can: {},
  unanswered: new Map(),
  lastId: 0,
  height: 0,

  send(message) {
    parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  },

  request(method, params, patience = ANSWER_MS) {
    const id = ++this.lastId;
    let timer;
    return new Promise((resolve, reject) => {
      this.unanswered.set(id, { resolve, reject });
      if (patience) timer = setTimeout(() => reject(new Error("The host did not answer.")), patience);
      this.send({ id, method, params });
    }).finally(() => {
      clearTimeout(timer);
      this.unanswered.delete(id);
    });
  },

  async call(name, args, patience) {
    const result = await this.request("tools/call", { name, arguments: args }, patience);
    const reply = replyOf(result);
    if (reply?.error) throw new Refusal(reply.error);
    if (!reply) throw new Error(textOf(result) || "The reply was empty.");
    return reply;
  },

  /** `begin` gets the state that was saved before a reload, and then `handlers` get the host's messages by method. */
  async connect(begin, handlers) {
    const known = { ping() {}, "ui/notifications/host-context-changed": applyTheme, ...handlers };
    addEventListener("message", ({ source, data }) => {
      if (source !== parent || data?.jsonrpc !== "2.0") return;
      const { id, method, params, result, error } = data;
      if (!method) {
        const asked = this.unanswered.get(id);
        return error ? asked?.reject(new Error(error.message)) : asked?.resolve(result);
      }
      const handler = Object.hasOwn(known, method) && known[method];
      if (handler) handler(params ?? {});
      if (id === undefined) return;
      this.send(handler ? { id, result: {} } : { id, error: { code: -32601, message: "Method not found" } });
    });
    const appInfo = { name: "turnlog", version: VERSION };
    const hello = { appInfo, appCapabilities: { availableDisplayModes: ["inline"] }, protocolVersion: "2026-01-26" };
    const { hostCapabilities, hostContext } = await this.request("ui/initialize", hello, 0);
    this.can = hostCapabilities ?? {};
    applyTheme(hostContext ?? {});
    this.send({ method: "ui/notifications/initialized", params: {} });
    begin(hostContext?.viewState ?? window.openai?.widgetState?.privateContent);
    new ResizeObserver(() => this.fit()).observe(document.body);
  },

  fit() {
    const height = Math.ceil(document.body.getBoundingClientRect().height);
    if (!height || height === this.height) return;
    this.height = height;
    this.send({ method: "ui/notifications/size-changed", params: { height } });
  },

  /** A host that cannot store it loses only the quick way back after a reload. */
  save(state) {
    if (!this.can.viewState) window.openai?.setWidgetState?.({ privateContent: state })?.catch?.(() => {});
    else if (!this.can.viewState.readOnly) this.request("ui/set-view-state", { state }).catch(() => {});
  },
};

function textOf(result) {
  return result?.content?.find((block) => block.type === "text")?.text;
}

/** Some hosts pass on only a result's text, which holds the same JSON. */
function replyOf(result) {
  if (Object.keys(result?.structuredContent ?? {}).length) return result.structuredContent;
  try {
    const reply = JSON.parse(textOf(result));
    return Object.keys(reply).length && typeof reply === "object" ? reply : null;
  } catch {
    return null;
  }
}

function applyTheme({ theme, styles, safeAreaInsets: insets }) {
  const { style } = document.documentElement;
  if (theme) style.colorScheme = theme;
  for (const [name, value] of Object.entries(styles?.variables ?? {})) {
    if (name.startsWith("--")) style.setProperty(name, value ?? "");
  }
  if (insets) document.body.style.padding = `${insets.top}px ${insets.right}px ${insets.bottom}px ${insets.left}px`;
}

/** Calls back with whether the card can be seen: its tab is in front, and some of it is on the screen. */
function watchVisibility(changed) {
  let onScreen = false;
  const report = () => changed(onScreen && !document.hidden);
  document.addEventListener("visibilitychange", report);
  new IntersectionObserver((entries) => {
    onScreen = entries.at(-1).isIntersecting;
    report();
  }).observe(document.body);
}

/**
 * Gives a function that tells the other cards something. A channel reaches those of the same origin. Where a host gives
 * each card an origin of its own, they are the frames that lie as deep in the page as this one.
 */
function joinCards(heard) {
  const hear = ({ data }) => data?.turnlogCard && heard(data.turnlogCard);
  const channel = origin === "null" ? null : new BroadcastChannel("turnlog-cards");
  channel?.addEventListener("message", hear);
  addEventListener("message", hear);
  return (turnlogCard) => {
    channel?.postMessage({ turnlogCard });
    let level = [top];
    for (let frame = window; frame !== top; frame = frame.parent) {
      level = level.flatMap((each) => Array.from({ length: each.length }, (_, index) => each[index]));
    }
    for (const frame of level) if (frame !== window) frame.postMessage({ turnlogCard }, "*");
  };
}
