"use strict";
// Only the columns in sight exist as elements, so the page costs the same at any length.
// Whatever comes from the trace goes in through textContent, never as markup.

const NAMES_WIDTH = 112, MIN_COLUMN = 104, LANE = 72, CHIP_TOP = 22, CHIP = 40, AXIS = 22;
const FIXED_LANES = 6;
const $ = (id) => document.getElementById(id);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

const data = JSON.parse($("data").textContent);
const events = data.events.map((row, index) => {
  const [at, version, restedOn, ...words] = row;
  const [kind, component, agent, run, key, detail] = words.map((n) => data.words[n]);
  return { index, at: data.start + at, version, restedOn, kind, component, agent, run, key, detail };
});
const clashes = new Map(data.clashes.map((clash) => [clash.event, clash]));

let shown = events;   // those that pass the filter
let agents = [];
let stops = [];       // the places in `shown` that are conflicts
let first = 0;        // the place in `shown` of the leftmost column
let selected = null;
let folded = false;   // the selected conflict is too long to fit, so only its steps are drawn

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function place(made, box) {
  for (const [side, pixels] of Object.entries(box)) made.style[side] = `${pixels}px`;
  return made;
}

function placeOf(index) {
  let low = 0, high = shown.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (shown[middle].index < index) low = middle + 1; else high = middle;
  }
  return low;
}

const room = () => Math.max(2, Math.floor(($("lanes").clientWidth - NAMES_WIDTH) / MIN_COLUMN));
const clock = (event) => new Date(event.at).toISOString();

function toneOf(event) {
  const clash = clashes.get(event.index);
  if (clash) return clash.outcome === "merged" ? "warn" : "bad";
  if (/fail|lost|dead|overwrote/.test(event.kind)) return "bad";
  if (/^(read|search|list)$/.test(event.kind)) return "read";
  if (/^(write|forget|external|adopt|expire|repair)$/.test(event.kind)) return "write";
  return /notice|compact|truncated|left-prompt/.test(event.kind) ? "warn" : "other";
}

function titleOf(event) {
  if (event.kind === "refusal") return "refused";
  if (event.kind === "read" && event.detail?.includes('"miss": true')) return "read: miss";
  return event.kind.replaceAll("-", " ") + (event.version ? ` v${event.version}` : "");
}

// A conflict's steps: what was read, what a peer committed since, and how the write ended.
function stepsOf(event) {
  const clash = event && clashes.get(event.index);
  if (!clash) return [];
  const read = events[clash.read], peer = events[clash.peer];
  return [
    read && { event: read, tone: "read", tag: read.kind === "read" ? "stale read" : "last seen", words: clash.story[0] },
    peer && { event: peer, tone: "write", tag: "peer's commit", words: clash.story[1] },
    { event, tone: toneOf(event), tag: clash.outcome, words: clash.story[2] },
  ].filter(Boolean);
}

// Each is an event, or the number of events that are folded away.
function columns() {
  if (!folded) return shown.slice(first, first + room());
  const places = stepsOf(selected).map((step) => placeOf(step.event.index)).sort((a, b) => a - b);
  return places.flatMap((at, n) => {
    const between = n ? at - places[n - 1] - 1 : 0;
    return between && room() >= 5 ? [between, shown[at]] : [shown[at]];
  });
}

function drawLanes() {
  const drawn = columns(), steps = stepsOf(selected), boxes = new Map();
  const present = new Set(drawn.map((event) => event.agent));
  const lanes = agents.length <= FIXED_LANES ? agents : agents.filter((name) => present.has(name));
  const pitch = ($("lanes").clientWidth - NAMES_WIDTH) / Math.max(drawn.length, Math.min(room(), 6));
  const width = Math.min(pitch - 12, 150);
  const parts = [];
  drawn.forEach((event, column) => {
    const left = NAMES_WIDTH + column * pitch + (pitch - width) / 2;
    if (typeof event === "number") {
      parts.push(place(element("div", "gap", `… ${count(event, "event")} …`), { left, width }));
      return;
    }
    const top = lanes.indexOf(event.agent) * LANE + CHIP_TOP;
    const step = steps.findIndex((one) => one.event === event);
    const marked = step >= 0 || event === selected ? " marked" : "";
    const chip = element("button", `chip ${toneOf(event)}${marked}`,
      element("span", "", titleOf(event)), element("code", "", event.key ?? event.component));
    chip.title = `${event.agent}: ${titleOf(event)} ${event.key ?? ""}`;
    chip.dataset.event = event.index;
    boxes.set(event, { left, right: left + width, middle: top + CHIP / 2 });
    parts.push(place(chip, { left, top, width }));
    parts.push(place(element("div", "tick", clock(event).slice(11, 23)), { left, width }));
    if (step >= 0) {
      const tag = element("div", `tag ${steps[step].tone}`, `${step + 1}. ${steps[step].tag}`);
      parts.push(place(tag, { left, top: top - 18 }));
    }
  });
  const focused = $("lanes").contains(document.activeElement);
  $("names").replaceChildren(...lanes.map((name) => {
    const lane = element("div", "lane", element("b", "", name));
    lane.firstChild.title = name;
    return lane;
  }));
  $("chips").replaceChildren(...parts);
  place($("lanes"), { height: lanes.length * LANE + (lanes.length ? AXIS : 0) });
  if (focused) $("lanes").focus({ preventScroll: true });
  drawArrows(steps, boxes);
}

function drawArrows(steps, boxes) {
  const shape = (name, tone, attributes) => {
    const made = document.createElementNS($("arrows").namespaceURI, name);
    for (const pair of Object.entries({ class: tone, ...attributes })) made.setAttribute(...pair);
    return made;
  };
  $("arrows").replaceChildren();
  const to = boxes.get(selected);
  for (const { event, tone } of to ? steps.slice(0, -1) : []) {
    const from = boxes.get(event);
    if (!from) continue;
    // Along the lane, under its chips, and across in the space before the last step.
    const d = `M${from.right} ${from.middle}H${to.left - 6}V${to.middle}H${to.left}`;
    $("arrows").append(shape("path", tone, { d }), shape("circle", tone, { cx: to.left - 6, cy: to.middle, r: 3 }));
  }
}

function drawOverview() {
  const canvas = $("overview"), { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const x = (at) => (at / shown.length) * width;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [start, span] = [Math.min(x(first), width - 8), Math.max(8, x(Math.min(room(), shown.length)))];
  pen.fillStyle = style.getPropertyValue("--read-fill");
  pen.fillRect(start, 0, span, height);
  pen.fillStyle = style.getPropertyValue("--bad");
  for (const pixel of new Set(stops.map((at) => Math.floor(x(at + 0.5))))) pen.fillRect(pixel - 1, 6, 3, height - 12);
  pen.strokeStyle = style.getPropertyValue("--read");
  pen.strokeRect(start + 0.5, 0.5, span - 1, height - 1);
}

function diffBlock(title, text, note) {
  const tones = { "+": "write", "-": "bad" };
  const lines = text.split("\n").map((line) => element("span", tones[line[0]] ?? "", line));
  return element("div", "diff", element("h3", "", title), element("pre", "", ...lines),
    note ? element("p", "soft", ...note) : "");
}

function drawDetail() {
  $("detail").hidden = !selected;
  if (!selected) return;
  const clash = clashes.get(selected.index);
  if (!clash) {
    const facts = {
      agent: selected.agent, run: selected.run, time: clock(selected), component: selected.component,
      key: selected.key, version: selected.version, "rested on": selected.restedOn,
      ...JSON.parse(selected.detail ?? "{}"),
    };
    const rows = Object.entries(facts).filter(([, value]) => value !== null && value !== "");
    const list = element("dl", "", ...rows.flatMap(([name, value]) => [element("dt", "", name),
      element("dd", "", element("code", "", typeof value === "string" ? value : JSON.stringify(value)))]));
    $("detail").replaceChildren(element("div", "", element("h3", "", titleOf(selected)), list));
    return;
  }
  const story = stepsOf(selected).map((step) => element("li", step.tone, step.words));
  const kept = clash.refusal && ["Kept as refused write ", element("code", "", clash.refusal), "."];
  $("detail").replaceChildren(
    element("div", "", element("h3", "", "What happened"), element("ol", "", ...story)),
    ...clash.diffs.map(([title, text], n) => diffBlock(title, text, n === clash.diffs.length - 1 && kept)),
    clash.note ? element("p", "soft", clash.note) : "");
}

function draw() {
  first = Math.max(0, Math.min(first, shown.length - room()));
  const here = selected ? stops.indexOf(placeOf(selected.index)) : -1;
  $("position").textContent = here < 0 ? count(stops.length, "conflict")
    : `Conflict ${(here + 1).toLocaleString("en")} of ${stops.length.toLocaleString("en")}`;
  $("shown").textContent = (shown === events ? "" : `${shown.length.toLocaleString("en")} of `) + count(events.length, "event");
  $("previous").disabled = $("next").disabled = !stops.length;
  $("empty").hidden = shown.length > 0;
  $("overview").hidden = shown.length <= room();
  drawLanes();
  drawOverview();
}

function select(event) {
  selected = event ?? null;
  folded = false;
  if (selected) {
    const places = [selected, ...stepsOf(selected).map((step) => step.event)].map((one) => placeOf(one.index));
    const low = Math.min(...places), span = Math.max(...places) - low + 1;
    folded = span > room();
    if (folded) first = placeOf(selected.index) - room() + 1;
    else if (low < first || low + span > first + room()) first = low - ((room() - span) >> 1);
  }
  drawDetail();
  draw();
}

function moveTo(at) {
  [first, folded] = [at, false];
  draw();
}

function toConflict(direction) {
  const from = selected ? placeOf(selected.index) : first - 1;
  const at = direction > 0 ? stops.find((stop) => stop > from) ?? stops[0]
    : stops.findLast((stop) => stop < from) ?? stops.at(-1);
  if (at !== undefined) select(shown[at]);
}

// `keys` are a finding's, and match whole. Otherwise the typed text matches any part of a key.
function filter(keys) {
  const text = $("filter").value.toLowerCase();
  const matches = keys ? (key) => keys.includes(key) : (key) => key.toLowerCase().includes(text);
  shown = text ? events.filter((event) => event.key !== null && matches(event.key)) : events;
  agents = [...new Set(shown.map((event) => event.agent))];
  stops = data.clashes.map((clash) => placeOf(clash.event)).filter((at, n) => shown[at]?.index === data.clashes[n].event);
  first = 0;
  select(selected && shown[placeOf(selected.index)] === selected ? selected : shown[stops[0]]);
}

$("filter").addEventListener("input", () => filter());
$("previous").addEventListener("click", () => toConflict(-1));
$("next").addEventListener("click", () => toConflict(1));
$("chips").addEventListener("click", ({ target }) => {
  const chip = target.closest(".chip");
  if (chip) select(events[chip.dataset.event]);
});
$("findings").addEventListener("click", ({ target }) => {
  if (!target.dataset.keys) return;
  const keys = JSON.parse(target.dataset.keys);
  $("filter").value = keys.join(", ");
  filter(keys);
  $("timeline").scrollIntoView({ block: "nearest" });
});
for (const type of ["pointerdown", "pointermove"]) {
  $("overview").addEventListener(type, ({ buttons, offsetX, target }) => {
    if (buttons) moveTo(Math.round((offsetX / target.clientWidth) * shown.length - room() / 2));
  });
}
let wheeled = 0;
$("lanes").addEventListener("wheel", (wheel) => {
  const sideways = wheel.shiftKey ? wheel.deltaX || wheel.deltaY : wheel.deltaX;
  if (!wheel.shiftKey && Math.abs(sideways) <= Math.abs(wheel.deltaY)) return;
  wheel.preventDefault();
  wheeled += sideways / 40;
  moveTo(first + Math.trunc(wheeled));
  wheeled %= 1;
}, { passive: false });
$("lanes").addEventListener("keydown", (press) => {
  const targets = {
    ArrowLeft: first - 1, ArrowRight: first + 1, PageUp: first - room(), PageDown: first + room(),
    Home: 0, End: shown.length,
  };
  if (!(press.key in targets) || press.altKey || press.metaKey) return;
  press.preventDefault();
  moveTo(targets[press.key]);
});
addEventListener("resize", () => (folded ? select(selected) : draw()));
filter();
