// Live updates, and a few comforts. Every page works without this file.
"use strict";

const POLL_MS = 2000;
const SILENCE_MS = 15000; // longer than the server's beat
const GAP_MS = 300;
const DOUBLE_CLICK_MS = 600;

// Updating a page in place

const FIELDS = "[data-keep], textarea, select, input:not([type=hidden])";
const answered = new WeakSet(); // forms that were sent from this page
const postponed = new Map(); // for each element that is being read, what it will become

/**
 * Whether it is a log that is scrolled back or holds a selection, a file with a comment begun, or an open dialog,
 * whose button must do what it said.
 */
function isBeingRead(element) {
  if (element.matches(".lines")) return element.querySelector(".comment") !== null;
  if (element.matches("[popover]")) return element.getClientRects().length > 0;
  if (!element.matches(".log")) return false;
  const selection = getSelection();
  return element.scrollTop < -8 || (!selection.isCollapsed && element.contains(selection.anchorNode));
}

/** A tool call that was opened stays when newer ones push it out, and so does an answer or a comment that was begun. */
function outstays(node) {
  if (!(node instanceof Element)) return false;
  if (node.matches("details.call[open]") || node.querySelector(".comment")) return true;
  if (!node.matches("form.ask") || answered.has(node) || !node.elements.message?.value) return false;
  node.classList.add("settled");
  for (const button of node.querySelectorAll("button")) button.disabled = true;
  return true;
}

/** It may take on the values that the history has gained. */
function isUntouchedFilter(element) {
  return element.matches(".filters select:not(:focus)") && element.selectedOptions[0].defaultSelected;
}

function morph(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("select:has([data-follows])")) old.options[0].text = fresh.options[0].text;
  if (old.matches(FIELDS) && !isUntouchedFilter(old)) return;
  if (old.matches(".lines:has(.commented, .chosen)") && old.textContent === fresh.textContent) return; // keep its marks
  if (isBeingRead(old)) {
    postponed.set(old, fresh);
    return;
  }
  postponed.delete(old);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

const keyOf = (node) => node.getAttribute?.("id") ?? null;

/** Children are paired by id, else in order. Those that stay are never moved, which would blur them. */
function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map(keyOf));
  const isAwaited = (node) => keyOf(node) && wanted.has(keyOf(node));
  let next = old.firstChild;
  const pass = () => {
    const node = next;
    next = node.nextSibling;
    if (!outstays(node)) node.remove();
  };
  for (const node of [...fresh.childNodes]) {
    const pair = keyOf(node) && [...old.children].find((child) => keyOf(child) === keyOf(node));
    while (next && next !== pair && !isAwaited(next) && (pair || keyOf(next))) pass();
    if (next && keyOf(next) === keyOf(node) && next.nodeName === node.nodeName) {
      morph(next, node);
      next = next.nextSibling;
    } else if (pair) {
      morph(old.insertBefore(pair, next), node);
    } else {
      old.insertBefore(node, next);
    }
  }
  while (next) pass();
}

// Following changes: by server-sent events while they arrive, else by polling

const content = document.getElementById("content");
const connection = document.getElementById("connection");
let stream = null;
let heardAt = -Infinity;
let fetching = false;
let stale = false;
let sentAt = -Infinity;
let sentForm = null;

async function refresh() {
  stale = true;
  if (fetching) return;
  fetching = true;
  while (stale && content.dataset.events) {
    stale = false;
    const began = performance.now();
    connection.textContent = await update().catch(() => "turnlog cannot be reached. Trying again…");
    await new Promise((resolve) => setTimeout(resolve, GAP_MS + Math.min(performance.now() - began, POLL_MS)));
  }
  fetching = false;
}

/** Gives what to tell the owner about the connection, if anything. */
async function update() {
  const reply = await fetch(location.href, {
    headers: { "X-Turnlog-Refresh": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(4 * SILENCE_MS),
  });
  if (reply.type === "opaqueredirect") return "You are logged out. Reload this page to log in.";
  if (reply.status === 404) return "This has been deleted.";
  if (!reply.ok) throw new Error(reply.statusText);
  show(new DOMParser().parseFromString(await reply.text(), "text/html"));
  return "";
}

function show(page) {
  document.title = page.title;
  morph(content, page.getElementById("content"));
  listen();
}

/** A hidden tab lets go of its stream: a browser opens only six connections to a server. */
function listen() {
  const wanted = document.hidden ? "" : content.dataset.events;
  if (stream && !(wanted && stream.url.endsWith(wanted))) {
    stream.close();
    stream = null;
    heardAt = -Infinity;
  }
  if (wanted && !stream) {
    stream = new EventSource(wanted);
    stream.onmessage = () => {
      heardAt = performance.now();
      refresh();
    };
    stream.onerror = () => {
      heardAt = -Infinity;
      if (stream.readyState === EventSource.CLOSED) stream = null;
    };
  }
}

let ticks = 0;
setInterval(() => {
  for (const [old, fresh] of postponed) morph(old, fresh);
  const due = !document.hidden || ++ticks % 10 === 0;
  if (due && performance.now() - heardAt > SILENCE_MS) refresh();
}, POLL_MS);
document.addEventListener("visibilitychange", listen);
listen();

// Comforts

document.documentElement.classList.add("scripted");

/** The field that makes a form too large to send, and what to do about it. */
function excess(form) {
  const { prompt, attachments } = form.elements;
  const { formBytes, promptBytes } = document.body.dataset;
  const tooLong = "This is too long for a form. Put the bulk in a file, and attach or name that file.";
  if (!attachments) {
    const body = new URLSearchParams(new FormData(form)).toString().replaceAll("%0A", "%0D%0A");
    return body.length > formBytes - 100 ? [form.querySelector("textarea"), tooLong] : [];
  }
  const sizes = [...attachments.files].map((file) => file.size);
  const { each, all } = attachments.dataset;
  if (Math.max(...sizes) > each || sizes.reduce((sum, size) => sum + size, 0) > all) {
    return [attachments, `Attachments may be ${each / 2 ** 20} MiB each, and ${all / 2 ** 20} MiB in all.`];
  }
  return new Blob([prompt.value.replaceAll("\n", "\r\n")]).size > promptBytes ? [prompt, tooLong] : [];
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const [field, advice] = excess(form);
  if (field) {
    field.setCustomValidity(advice);
    field.addEventListener("input", () => field.setCustomValidity(""), { once: true });
    field.reportValidity();
    event.preventDefault();
  } else if (form === sentForm && performance.now() - sentAt < DOUBLE_CLICK_MS) {
    event.preventDefault();
  } else {
    [sentAt, sentForm] = [performance.now(), form];
  }
});

document.addEventListener("change", ({ target }) => {
  if (!target.form?.matches(".filters")) return;
  const { days, since, until } = target.form.elements;
  if (target === days) since.value = until.value = "";
  if (target === since) days.value = "";
  if (target.matches(".filters > select")) target.form.requestSubmit();
});

// A page that Back brings out of the browser's cache still has the choices with which it was left.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector(".filters")?.reset());

/** Shows the figures of the day nearest to the pointer, since a bar can be narrower than a finger. */
function readChart({ target, clientX }) {
  const bars = [...(target.closest?.(".chart svg")?.querySelectorAll("rect") ?? [])];
  if (!bars.length) return;
  const distance = (bar) => {
    const { left, right } = bar.getBoundingClientRect();
    return Math.abs((left + right) / 2 - clientX);
  };
  const { reading } = bars.reduce((best, bar) => (distance(bar) < distance(best) ? bar : best)).dataset;
  for (const bar of bars) bar.classList.toggle("read", bar.dataset.reading === reading);
  target.closest(".chart").querySelector(".reading").textContent = reading;
}
document.addEventListener("pointerdown", readChart);
document.addEventListener("pointermove", readChart);
document.addEventListener("pointerout", ({ target, relatedTarget, pointerType }) => {
  const plot = pointerType === "mouse" && target.closest?.(".chart svg");
  if (!plot || plot.contains(relatedTarget)) return;
  for (const bar of plot.querySelectorAll(".read")) bar.classList.remove("read");
  plot.closest(".chart").querySelector(".reading").textContent = "";
});

// Empty fields stay out of the address.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea[name=prompt]")) {
    event.target.form.requestSubmit();
  }
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  getSelection().selectAllChildren(button.previousElementSibling);
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // plain http has no clipboard
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
});
