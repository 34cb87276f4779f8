// Pans, zooms and searches the graph.

const READABLE = 0.5, FAR = 0.3, NEAREST = 2.5, MARGIN = 40, KEY_STEP = 80, LISTED_AT_ONCE = 100;
const [canvas, view, list, search] = ["canvas", "view", "list", "search"].map((id) => document.getElementById(id));
const boxOf = (item) => document.getElementById(`box-${item.dataset.box}`);
const cornerOf = (box) => box.transform.baseVal[0].matrix;
const boxWidth = () => Number(document.getElementById("bounds").dataset.boxWidth);
let x = 0, y = 0, scale = 1, onlyState = null, matches = [], listed = LISTED_AT_ONCE;
let extents = []; // each box and arrow, with the corners of the room that it takes

function measure() {
  const [boxes, width] = [view.querySelectorAll(".box"), boxWidth()];
  extents = [...view.querySelectorAll(".box, .arrow")].map((element) => {
    const { box, from = box, to = box } = element.dataset;
    const [start, end] = [cornerOf(boxes[from]), cornerOf(boxes[to])];
    return [element, start.e, Math.min(start.f, end.f) - width, end.e + width, Math.max(start.f, end.f) + width];
  });
}

function place(newX, newY, newScale = scale) {
  [x, y, scale] = [newX, newY, newScale];
  view.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  canvas.classList.toggle("far", scale < FAR);
  // Only what is in sight is laid out. All of a thousand nodes would take the browser half a second.
  const [left, top, right, bottom] = [-x, -y, innerWidth - x, innerHeight - y].map((edge) => edge / scale);
  for (const [element, x1, y1, x2, y2] of extents) {
    element.classList.toggle("in-sight", x2 > left && x1 < right && y2 > top && y1 < bottom);
  }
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

function reveal(box, newScale = scale < READABLE ? 0.8 : scale) {
  const { e: left, f: top } = cornerOf(box);
  show(left + boxWidth() / 2, top, newScale);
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
  if (fitting() < READABLE && matches[0]) reveal(view.querySelector(".focus") ?? boxOf(matches[0]), 0.8);
  else fit();
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  if (!document.getElementById(`only-${onlyState}`)) onlyState = null;
  matches = [];
  for (const item of list.children) {
    const { name, state } = item.dataset;
    const fits = words.every((word) => name.toLowerCase().includes(word)) && state === (onlyState ?? state);
    item.hidden = !fits || matches.push(item) > listed;
    boxOf(item).classList.toggle("dim", !fits);
  }
  for (const button of document.querySelectorAll(".counts button")) button.ariaPressed = button.dataset.state === onlyState;
  canvas.classList.toggle("filtered", Boolean(search.value || onlyState));
  document.getElementById("no-match").hidden = matches.length > 0 || !search.value;
}

function filterAndReveal() {
  filter();
  if ((search.value || onlyState) && matches[0]) reveal(boxOf(matches[0]));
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
  if (key === "Enter") matches[0]?.querySelector("a").click();
  if (key === "ArrowDown") matches[0]?.querySelector("a").focus();
});
list.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  (matches[matches.indexOf(event.target.closest("li")) + step]?.querySelector("a") ?? search).focus();
});
list.addEventListener("scroll", () => {
  if (listed < matches.length && list.scrollTop + 2 * list.clientHeight > list.scrollHeight) {
    listed += LISTED_AT_ONCE;
    filter();
  }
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

let size = null;
function update() {
  measure();
  filter();
  if (size === bounds().join()) place(x, y);
  else open();
  size = bounds().join();
}
addEventListener("resize", () => place(x, y));
document.addEventListener("refreshed", update);
update();
