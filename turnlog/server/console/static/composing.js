
// Writing a follow-up: its draft, comments on a diff's lines, attachments, and buttons that leave all that alone

const promptField = () => document.querySelector("textarea[name=prompt]");

/** A draft lasts as long as its tab, through all of its session's pages. A browser may refuse to store it. */
function keepDraft(text = promptField().value) {
  const key = promptField().dataset.draft;
  try {
    if (key && text) sessionStorage.setItem(key, text);
    else if (key) sessionStorage.removeItem(key);
  } catch {
    // it then lasts only as long as this page
  }
}

function restoreDraft() {
  const field = promptField();
  if (!field?.dataset.draft) return;
  if (field.defaultValue) return keepDraft(); // a refusal brought it back
  try {
    field.value = sessionStorage.getItem(field.dataset.draft) ?? field.value;
  } catch {
    // none was stored
  }
}

const loginToken = () => document.querySelector("[name=csrf]").value;

/** A prompt that is sent after the login has ended is refused unread, so no reply can bring it back. */
function keepSent() {
  try {
    sessionStorage.setItem("sent", JSON.stringify([location.pathname, loginToken(), promptField().value]));
  } catch {
    // as for a draft
  }
}

/** The next page is that prompt's reply, unless it belongs to another login. */
function restoreSent() {
  try {
    const [path, token, text] = JSON.parse(sessionStorage.getItem("sent")) ?? [];
    sessionStorage.removeItem("sent");
    if (path !== location.pathname || token === loginToken() || !promptField()) return;
    promptField().value = text;
    keepDraft();
  } catch {
    // none was stored
  }
}

addEventListener("pageshow", restoreDraft);
addEventListener("pageshow", restoreSent);
document.addEventListener("input", (event) => event.target === promptField() && keepDraft());

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented) return;
  if (form.elements.prompt) {
    keepSent();
    keepDraft(""); // a refusal brings it back
  }
  if (!form.matches("[data-in-place]")) return;
  event.preventDefault();
  sendInPlace(form, event.submitter);
});

/** Allow, Deny and Stop update the page and do not load it anew, which would empty the follow-up's fields. */
async function sendInPlace(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  answered.add(form);
  try {
    const reply = await fetch(form.action, { method: "POST", body });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!reply.ok) answered.delete(form);
    if (reply.status === 401 || (reply.status === 403 && !page.getElementById("messages"))) {
      connection.textContent = "Nothing was changed, since your login has ended. Reload this page, and try again.";
      return;
    }
    document.getElementById("messages").replaceWith(page.getElementById("messages"));
    show(page);
  } catch {
    answered.delete(form);
    connection.textContent = "No reply came from turnlog, so that may not have been done.";
  }
}

document.addEventListener("click", (event) => event.target.closest("[data-dismiss]")?.parentElement.remove());

document.addEventListener("paste", (event) => {
  const files = event.target === promptField() && event.target.form.elements.attachments;
  if (!files || !event.clipboardData.files.length || event.clipboardData.types.includes("text/plain")) return;
  const all = new DataTransfer();
  for (const file of [...files.files, ...event.clipboardData.files]) all.items.add(file);
  files.files = all.files;
  event.preventDefault();
});

// A turn's diff is fetched when it is first opened. Until then, and if that fails, its place holds a link.
document.addEventListener(
  "toggle",
  async ({ target }) => {
    const link = target.open && target.querySelector(":scope > [data-keep] > a.unloaded");
    const reply = link && (await fetch(link.href).catch(() => null));
    if (!reply?.ok) return;
    const patch = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector(".patch");
    if (patch) link.replaceWith(patch);
  },
  true,
);

const LINES = ".lines > :is(.added, .removed, .same)";

function beginComment(line) {
  const template = document.getElementById("comment");
  if (!template) return;
  if (!line.nextElementSibling?.matches(".comment")) line.after(template.content.cloneNode(true));
  line.nextElementSibling.querySelector("textarea").focus();
}

function endComment(form, add) {
  const line = form.previousElementSibling;
  const text = form.querySelector("textarea").value.trim();
  if (add && text) {
    const [old, fresh, code] = line.children;
    const { path, oldPath } = line.closest(".file").dataset;
    const place = fresh.textContent ? `${path}:${fresh.textContent}` : `${oldPath}:${old.textContent} (removed)`;
    const quoted = code.cloneNode(true);
    for (const mark of quoted.querySelectorAll("abbr, a")) mark.remove();
    const field = promptField();
    const comment = `${place}\n> ${quoted.textContent.trim().slice(0, 200)}\n${text}\n`;
    field.value = field.value.trim() ? `${field.value.trimEnd()}\n\n${comment}` : comment;
    keepDraft();
    line.classList.add("commented");
    line.title = "Your comment is in the follow-up.";
  }
  form.remove();
  line.parentElement.focus({ preventScroll: true });
}

document.addEventListener("click", (event) => {
  const line = event.target.closest(`${LINES} > i`)?.parentElement;
  const button = event.target.closest(".comment button");
  if (line) beginComment(line);
  if (button) endComment(button.closest(".comment"), button.matches(".primary"));
});

// With the keyboard: the arrows choose a line of the file that has the focus, and Enter comments on it.
document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const comment = target.closest?.(".comment");
  const adds = key === "Enter" && (event.ctrlKey || event.metaKey);
  if (comment && (adds || key === "Escape")) endComment(comment, adds);
  if (!target.matches?.(".lines:focus-visible")) return;
  const lines = [...target.querySelectorAll(LINES)];
  const at = lines.findIndex((line) => line.matches(".chosen"));
  const next = lines[at + { ArrowDown: 1, ArrowUp: -1 }[key]];
  if (key === "Enter" && at >= 0) beginComment(lines[at]);
  else if (!next) return;
  event.preventDefault();
  lines[at]?.classList.toggle("chosen", !next);
  next?.classList.add("chosen");
  next?.scrollIntoView({ block: "nearest" });
});

// A conversation opens at its latest turn, unless the address names a place or there is a message to read.
// Either turn may be long, so its open request comes first.
addEventListener("load", () => {
  if (performance.getEntriesByType("navigation")[0]?.type !== "navigate") return;
  const latest = location.hash || document.querySelector("#messages > *") ? null : document.querySelector("[data-opens-here]");
  latest?.scrollIntoView();
  (latest ?? document.querySelector(".turn:target"))?.querySelector(".ask")?.scrollIntoView({ block: "nearest" });
});
