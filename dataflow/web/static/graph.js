// Pans, zooms and searches the graph.

const READABLE = 0.5, FAR = 0.3, NEAREST = 2.5, MARGIN = 40, KEY_STEP = 80;
const [canvas, view, list, search] = ["canvas", "view", "list", "search"].map((id) => document.getElementById(id));
const boxOf = (item) => document.getElementById(`box-${item.dataset.box}`);
const firstListed = () => list.querySelector("li:not([hidden])");
let x = 0, y = 0, scale = 1, onlyState = null;

function place(newX, newY, newScale = scale) {
  [x, y, scale] = [newX, newY, newScale];
  view.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  canvas.classList.toggle("far", scale < FAR);
}

function bounds() {
  const { width, height } = document.getElementById("bounds");
  return [width.baseVal.value, height.baseVal.value];
}

function fitting() {
  const [width, height] = bounds();
  return Math.min(1.15, (canvas.clientWidth - 2 * MARGIN) / width, (canvas.clientHeight - 2 * MARGIN) / height);
}

// Puts a point of the graph as near the middle as it can be with no room wasted at an edge.
function show(pointX, pointY, newScale) {
  const along = (point, length, room) =>
    length * newScale < room - 2 * MARGIN + 1
      ? (room - length * newScale) / 2
      : Math.min(MARGIN, Math.max(room - MARGIN - length * newScale, room / 2 - point * newScale));
  const [width, height] = bounds();
  place(along(pointX, width, canvas.clientWidth), along(pointY, height, canvas.clientHeight), newScale);
}

function reveal(box) {
  const { e: left, f: top } = box.transform.baseVal[0].matrix;
  const { width, height } = box.getBBox();
  show(left + width / 2, top + height / 2, scale < READABLE ? 0.8 : scale);
}

function zoom(factor, aroundX = canvas.clientWidth / 2, aroundY = canvas.clientHeight / 2) {
  const ratio = Math.min(NEAREST, Math.max(Math.min(FAR, fitting()) / 2, scale * factor)) / scale;
  place(aroundX - (aroundX - x) * ratio, aroundY - (aroundY - y) * ratio, scale * ratio);
}

const fit = () => show(0, 0, fitting());
const KEYS = {
  ArrowLeft: () => place(x + KEY_STEP, y),
  ArrowRight: () => place(x - KEY_STEP, y),
  ArrowUp: () => place(x, y + KEY_STEP),
  ArrowDown: () => place(x, y - KEY_STEP),
  "+": () => zoom(1.3),
  "=": () => zoom(1.3),
  "-": () => zoom(1 / 1.3),
  0: fit,
};

// A graph too large to read whole opens on the node in focus, or else on the most urgent.
function open() {
  fit();
  if (scale < READABLE && firstListed()) reveal(view.querySelector(".focus") ?? boxOf(firstListed()));
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  if (!document.getElementById(`only-${onlyState}`)) onlyState = null;
  for (const item of list.children) {
    const { name, state } = item.dataset;
    item.hidden = !words.every((word) => name.toLowerCase().includes(word)) || state !== (onlyState ?? state);
    boxOf(item).classList.toggle("dim", item.hidden);
  }
  for (const button of document.querySelectorAll(".counts button")) button.ariaPressed = button.dataset.state === onlyState;
  canvas.classList.toggle("filtered", Boolean(search.value || onlyState));
  document.getElementById("no-match").hidden = Boolean(firstListed()) || !search.value;
}

function filterAndReveal() {
  filter();
  if ((search.value || onlyState) && firstListed()) reveal(boxOf(firstListed()));
}

function light({ target }) {
  const at = target.closest("[data-box]")?.dataset.box;
  for (const lit of view.querySelectorAll(".lit")) lit.classList.remove("lit");
  for (const each of view.querySelectorAll(`#box-${at}, [data-from="${at}"], [data-to="${at}"]`)) each.classList.add("lit");
}

let dragged = false;
canvas.addEventListener("pointerdown", () => (dragged = false));
canvas.addEventListener("pointermove", (event) => {
  dragged ||= event.buttons === 1 && Math.hypot(event.movementX, event.movementY) > 2;
  if (event.buttons === 1 && dragged) {
    canvas.setPointerCapture(event.pointerId); // so that the drag does not end as a click on a box
    place(x + event.movementX, y + event.movementY);
  }
});
canvas.addEventListener("dragstart", (event) => event.preventDefault());
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  zoom(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 500)), event.clientX - left, event.clientY - top);
}, { passive: false });
canvas.addEventListener("keydown", (event) => {
  if (event.key in KEYS && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

search.addEventListener("input", filterAndReveal);
search.addEventListener("keydown", ({ key }) => {
  if (key === "Enter") firstListed()?.querySelector("a").click();
  if (key === "ArrowDown") firstListed()?.querySelector("a").focus();
});
list.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const items = [...list.querySelectorAll("li:not([hidden])")];
  (items[items.indexOf(event.target.closest("li")) + step]?.querySelector("a") ?? search).focus();
});
list.addEventListener("keyup", ({ target }) => target.closest("li") && reveal(boxOf(target.closest("li"))));
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("click", ({ target }) => {
  const { key, state } = target.closest("button")?.dataset ?? {};
  if (key) KEYS[key]();
  if (state) {
    onlyState = onlyState === state ? null : state;
    filterAndReveal();
  }
});
document.body.addEventListener("pointerover", light);
document.body.addEventListener("focusin", light);

let size = bounds().join();
document.addEventListener("refreshed", () => {
  filter();
  if (size !== (size = bounds().join())) open();
});
filter();
open();
