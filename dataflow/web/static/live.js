// Keeps a page current: when the catalog's pulse changes, it fetches the page again and swaps its `data-live` parts.

const POLL_MS = 700;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const liveParts = (page) => [...page.querySelectorAll("[data-live]")];
const served = new Map(liveParts(document).map((part) => [part.id, part.innerHTML]));
let { pulse, pulseUrl } = document.body.dataset;
let outdated = false;

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const seconds = (new Date(time.dateTime) - Date.now()) / 1000;
    const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
    const text = unit ? relative.format(Math.trunc(seconds / length), unit) : seconds > 2 ? "in a moment" : "just now";
    if (time.textContent !== text) time.textContent = text;
  }
}

// Returns what puts back the focus, the scroll positions and whatever was unfolded.
function swap(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement;
  const atEnd = part.scrollTop + part.clientHeight >= part.scrollHeight - 4;
  const kept = [part, ...part.querySelectorAll(".scroll[id], details[id]")].map(
    ({ id, scrollTop, scrollLeft, open }) => [id, { scrollTop, scrollLeft, open }],
  );
  served.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  return () => {
    for (const [id, state] of kept) Object.assign(document.getElementById(id) ?? {}, state);
    if (atEnd && "follow" in part.dataset) part.scrollTop = part.scrollHeight;
    if (focused && focused !== part) {
      const same = focused.id ? `#${focused.id}` : `[href="${CSS.escape(focused.getAttribute("href"))}"]`;
      part.querySelector(same)?.focus({ preventScroll: true });
    }
  };
}

async function text(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

async function refresh() {
  const changing = outdated || document.querySelector("[data-changing]");
  if (!changing && (await text(pulseUrl)) === pulse) return;
  const page = new DOMParser().parseFromString(await text(location.href), "text/html");
  [pulse, outdated] = [page.body.dataset.pulse, false];
  const changed = liveParts(page).filter((fresh) => served.get(fresh.id) !== fresh.innerHTML);
  const restorers = changed.map((fresh) => swap(document.getElementById(fresh.id), fresh));
  document.dispatchEvent(new Event("refreshed"));
  for (const restore of restorers) restore();
}

async function poll() {
  const started = performance.now();
  if (!document.hidden) {
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
    showTimes();
  }
  setTimeout(poll, Math.max(POLL_MS, 3 * (performance.now() - started))); // a slow page must not slow the run
}

showTimes();
if (document.querySelector("[data-changing]")) document.querySelector("[data-follow]")?.scrollTo(0, 1e9);
if (document.querySelector("main [data-live]")) setTimeout(poll, POLL_MS);

// The pulse misses an edited file and another program's write, and both are likely while one is away.
addEventListener("focus", () => (outdated = true));

addEventListener("submit", (event) => {
  if (event.target.ariaBusy && event.target.method === "post") event.preventDefault();
  event.target.ariaBusy = "true";
});
addEventListener("pageshow", () => document.querySelector("[aria-busy]")?.removeAttribute("aria-busy"));
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});
