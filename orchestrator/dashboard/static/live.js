// Fetches the page again and changes only what differs, so that the reader's scroll position,
// focus, selection, typing and open details survive.

const LEAST_WAIT_MS = 2000;
const REST_FACTOR = 10; // A slow page is asked for less often, to spare the server and Redis.
const TIMEOUT_MS = 30000;

const button = document.getElementById("live");
const outage = document.getElementById("outage");
let paused = false;
let timer;
let fetching = false;
let shownAt = new Date();

function morph(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  if (node.localName === "details") wanted.open = node.open;
  if (node.isEqualNode(wanted)) return;
  for (const { name } of [...node.attributes]) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morphChildren(node, wanted);
}

// Children with an id are matched by it, and the others by their order among those of their tag.
function keyed(parent) {
  const seen = new Map();
  return new Map(
    [...parent.childNodes].map((child) => {
      const kind = child.id ? `${child.nodeName}#${child.id}` : child.nodeName;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      return [`${seen.get(kind)} ${kind}`, child];
    }),
  );
}

function morphChildren(parent, wanted) {
  const present = keyed(parent);
  const coming = keyed(wanted);
  for (const [key, child] of present) if (!coming.has(key)) child.remove();
  let next = parent.firstChild;
  for (const [key, child] of coming) {
    const kept = present.get(key);
    if (kept) morph(kept, child);
    // Moving an element resets its focus and scrolling, so the text in its way moves instead.
    while (kept?.nodeType === Node.ELEMENT_NODE && next.nodeType === Node.TEXT_NODE) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (kept && kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? child, next);
  }
}

function show(page) {
  const focused = document.activeElement;
  morph(document.querySelector("main"), page.querySelector("main"));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = page.title;
  shownAt = new Date();
}

function report(problem) {
  const since = shownAt.toISOString().slice(11, 19);
  const text = problem && `${problem} This page is as of ${since} UTC, and will keep trying.`;
  if (outage.textContent !== text) outage.textContent = text;
  button.textContent = paused ? "Paused" : problem ? "Offline" : "Live";
  button.className = button.textContent.toLowerCase();
}

async function update() {
  const response = await fetch(location.origin + location.pathname + location.search, {
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (paused) return "";
  if (response.status === 401) return "The token has changed. Reload to sign in.";
  if (!page.querySelector("main")) return `The dashboard answered ${response.status}.`;
  if (response.status === 503) return page.getElementById("said").textContent;
  show(page);
  return "";
}

async function tick() {
  clearTimeout(timer);
  if (paused || fetching || document.hidden) return;
  const began = performance.now();
  fetching = true;
  const problem = await update().catch(() => "The dashboard is not answering.");
  fetching = false;
  report(problem);
  const rest = problem ? 0 : (performance.now() - began) * REST_FACTOR;
  timer = setTimeout(tick, Math.min(Math.max(LEAST_WAIT_MS, rest), TIMEOUT_MS));
}

button.addEventListener("click", () => {
  paused = !paused;
  report("");
  tick();
});
document.addEventListener("visibilitychange", tick);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  document.getElementById("find").focus();
});

button.hidden = false;
report("");
timer = setTimeout(tick, LEAST_WAIT_MS);
