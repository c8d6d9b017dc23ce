// The view, which is all that a visitor can change; the address that holds it; and the controls that change it.

const byId = (id) => document.getElementById(id);
const FRAME_MILLISECONDS = 60, MOST_ZOOM = 20;
const CAPTIONS = new Map([["learning_rate", "step size η"], ["step_scale", "step scale"], ["momentum", "momentum β"], ["b1", "decay β₁"], ["b2", "decay β₂"], ["decay", "decay β"]]);
const SYMBOLS = new Map([["trace", "v"], ["sum_of_squares", "G"], ["mu", "m"], ["nu", "v"]]);

let view, runs, landscape, playback = null, frame = null, addressTimer = null;

function numberOr(text, fallback) {
  const number = Number(text?.replace("−", "-").trim() || NaN);
  return Number.isFinite(number) ? number : fallback;
}

function viewFrom(address) {
  const given = new URLSearchParams(address.replace(/^#/, "")), start = given.get("start")?.split(",") ?? [];
  const whole = (name, fallback, low, high) => clamp(Math.round(numberOr(given.get(name), fallback)), low, high);
  const steps = whole("steps", model.steps, 1, model.mostSteps);
  return {
    start: model.start.map((value, axis) => numberOr(start[axis], value)),
    steps,
    step: whole("step", 0, 0, steps),
    zoom: whole("zoom", 0, -MOST_ZOOM, MOST_ZOOM),
    on: model.optimizers.map(({ label, isOn }) => Boolean(numberOr(given.get(label + ".on"), isOn))),
    settings: model.optimizers.map(({ label, settings }) => settings.map(({ name, value }) => numberOr(given.get(`${label}.${name}`), value))),
  };
}

function entriesOf({ start, steps, step, zoom, on, settings }) {
  const own = model.optimizers.flatMap((optimizer, index) => [
    [optimizer.label + ".on", +on[index]],
    ...optimizer.settings.map(({ name }, place) => [`${optimizer.label}.${name}`, settings[index][place]]),
  ]);
  return [...Object.entries({ start, steps, step, zoom }), ...own].map((entry) => entry.map(String));
}

function writeAddress() {
  const usual = entriesOf(viewFrom("")), changed = entriesOf(view).filter(([, value], index) => value !== usual[index][1]);
  // Inside a notebook or a report, the page has no address of its own.
  if (location.protocol !== "about:") history.replaceState(null, "", `#${new URLSearchParams(changed)}`.replaceAll("%2C", ","));
}

// Applies changes to the view, and asks for a frame. The address follows later, as browsers limit how often it may.
function change(changes = {}) {
  Object.assign(view, changes);
  view.step = clamp(view.step, 0, view.steps);
  if (model.bounds) view.start = view.start.map((value, axis) => clamp(value, ...model.bounds[axis]));
  frame ??= requestAnimationFrame(redraw);
  clearTimeout(addressTimer);
  addressTimer = setTimeout(writeAddress, 200);
}

function redraw() {
  frame = null;
  const deadline = performance.now() + FRAME_MILLISECONDS;
  runs = model.optimizers.map((optimizer, index) => {
    if (!view.on[index]) return null;
    const inputs = [view.settings[index], view.start, view.steps], key = JSON.stringify(inputs);
    const run = runs?.[index]?.key === key ? runs[index] : Object.assign(new Run(optimizer, ...inputs), { key });
    if (!run.isDone) run.advance(deadline);
    return run;
  });
  const live = runs.filter(Boolean);
  landscape = drawLandscape(byId("landscape"), live, view);
  drawLosses(byId("losses"), live, view);
  if (model.fit) drawFit(byId("fit"), live, view);
  cards.forEach((card) => card.show());
  startBoxes.forEach((box, axis) => showNumber(box, view.start[axis]));
  showNumber(byId("steps"), view.steps);
  byId("time").value = timeOf(view.step, view.steps);
  byId("clock").value = byId("time").ariaValueText = `step ${view.step.toLocaleString("en")}`;
  if (!live.every((run) => run.isDone)) change();
}

function showNumber(box, value) {
  if (numberOr(box.value, NaN) !== value) box.value = value && Math.abs(value) < 1e-3 ? value.toExponential() : value;
}

// Text that is no number gives way to the value that was there.
function onNumber(box, take) {
  box.addEventListener("change", () => {
    const number = numberOr(box.value, null);
    if (number !== null) take(number);
    change();
  });
}

// A run may end at a minimum that was not known when the page was written.
function nearestMinimum(point) {
  const distance = (minimum) => Math.hypot(...minimum.map((value, axis) => (value - point[axis]) / (model.window[axis][1] - model.window[axis][0])));
  return [...model.minima, ...minimaFrom(point)].toSorted((a, b) => distance(a) - distance(b))[0];
}

// A momentum runs from 0 to 1, any other positive number over decades, and the rest around its value.
class Slider {
  constructor(index, place, parent) {
    const optimizer = model.optimizers[index], { name, value } = optimizer.settings[place];
    const root = byId("slider").content.firstElementChild.cloneNode(true), caption = CAPTIONS.get(name) ?? name;
    [this.range, this.box] = root.querySelectorAll("input");
    this.zone = root.querySelector(".unstable");
    this.isRate = name === "learning_rate";
    this.hasLimit = name === optimizer.limited;
    const isShare = /(^|\.)(momentum|decay|rho|b\d|beta\d?)$/.test(name) && value >= 0 && value < 1;
    this.isLog = !isShare && value > 0;
    let ends = { min: value - 2 * (Math.abs(value) || 0.5), max: value + 2 * (Math.abs(value) || 0.5), step: "any" };
    if (isShare) ends = { min: 0, max: Math.max(0.99, value), step: value > 0.99 ? 0.001 : 0.01 };
    if (this.isLog) {
      const limit = this.hasLimit && stabilityLimit(optimizer, optimizer.settings.map((each) => each.value), model.minima[0]);
      const [low, high] = limit ? [Math.min(value / 10, limit / 300), Math.max(value, 10 * limit)] : [value / 100, value * 100];
      ends = { min: Math.log10(low).toFixed(1), max: Math.ceil(10 * Math.log10(high)) / 10, step: 0.01 };
    }
    Object.assign(this.range, ends);
    root.querySelector(".name").textContent = caption;
    this.range.ariaLabel = this.box.ariaLabel = `${optimizer.label}: ${caption}`;
    const take = (number) => (view.settings[index][place] = number);
    this.range.addEventListener("input", () => {
      take(Number((this.isLog ? 10 ** this.range.value : this.range.valueAsNumber).toPrecision(3)));
      change();
    });
    onNumber(this.box, take);
    parent[this.isRate ? "prepend" : "append"](root);
  }

  show(value, limit) {
    const { range, zone } = this, placeOf = (number) => (this.isLog ? Math.log10(Math.max(number, 1e-300)) : number);
    Object.assign(range, { value: placeOf(value), ariaValueText: shown(value) });
    showNumber(this.box, value);
    zone.hidden = !(this.hasLimit && limit);
    if (zone.hidden) return;
    zone.style.setProperty("--share", clamp((placeOf(limit) - range.min) / (range.max - range.min), 0, 1));
    zone.firstChild.textContent = `limit ${shown(limit)}`;
  }
}

function failure(run) {
  const hasGrown = run.samples.some(({ loss }) => Math.abs(loss) > 1e100);
  return `${hasGrown ? "diverged" : "not finite"} by step ${(run.last + run.hasOverflowed).toLocaleString("en")}`;
}

function progress(run) {
  if (!run.isDone) return `running, step ${run.last.toLocaleString("en")}`;
  const { loss } = run.sample(view.step || run.last), isPlain = Math.abs(loss) > 1e-3 && Math.abs(loss) < 1e6;
  return `${view.step ? "" : "ends at "}loss ${shown(loss, isPlain ? 6 : 3)}`;
}

// One optimizer's switch, sliders and arithmetic.
class Card {
  constructor(optimizer, index) {
    const root = byId("card").content.firstElementChild.cloneNode(true);
    Object.assign(this, { optimizer, index, part: (selector) => root.querySelector(selector) });
    root.style.setProperty("--colour", optimizer.colour);
    this.part("b").textContent = optimizer.label;
    this.part(".rule").textContent = optimizer.rule;
    this.part("input").addEventListener("change", ({ target }) => change({ on: view.on.with(index, target.checked) }));
    this.sliders = optimizer.settings.map((_, place) => new Slider(index, place, this.part(".sliders")));
    byId("optimizers").append(root);
  }

  show() {
    const run = runs[this.index], verdict = this.part(".verdict");
    this.part("input").checked = Boolean(run);
    this.part(".body").hidden = verdict.hidden = !run;
    if (!run) return;
    const end = run.sample(run.last), hasFailed = run.hasOverflowed || !Number.isFinite(end.loss);
    if (this.optimizer.jacobian && run.isDone && run.limit === undefined) {
      run.limit = stabilityLimit(this.optimizer, run.settings, nearestMinimum(hasFailed ? view.start : end.point));
    }
    this.sliders.forEach((slider, place) => slider.show(run.settings[place], run.limit));
    verdict.classList.toggle("diverged", hasFailed);
    verdict.textContent = hasFailed ? failure(run) : progress(run);
    this.part(".arithmetic").replaceChildren(...this.arithmetic(run));
  }

  arithmetic(run) {
    const line = (textContent, className = "") => Object.assign(document.createElement("div"), { textContent, className });
    const { before, gradient, update, after, memory } = run.arithmetic(Math.min(view.step, run.last));
    const tuple = (values) => (size === 1 ? shown(values[0]) : `(${values.map((value) => shown(value)).join(", ")})`);
    const symbols = this.optimizer.memory.map((path) => path.split(".").at(-1)).map((name) => (this.optimizer.rule && SYMBOLS.get(name)) || name);
    const known = [`g = ${tuple(gradient)}`, ...memory.map((values, place) => `${symbols[place]} = ${tuple(values)}`)];
    const rate = run.settings[this.sliders.findIndex((slider) => slider.isRate)];
    const factor = (value) => (value < 0 ? `(${shown(value)})` : shown(value));
    const sums = model.names.map((name, axis) => {
      // Enough digits to see the value change.
      const digits = clamp(Math.ceil(Math.log10(Math.abs(before[axis] / update[axis]))) + 2 || 0, 4, 7);
      const term = rate ? `− ${shown(rate)} × ${factor(-update[axis] / rate)}` : `+ ${factor(update[axis])}`;
      const sum = before[axis] + update[axis], isProjected = Math.abs(after[axis] - sum) > 1e-9 * Math.abs(sum);
      const result = shown(sum, digits) + (isProjected ? `, projected to ${shown(after[axis], digits)}` : "");
      return line(`${name} ← ${shown(before[axis], digits)} ${term} = ${result}`);
    });
    return [line(known.map((text) => text.replaceAll(" ", "\u00a0")).join("    "), "memory"), ...sums];
  }
}

// A few steps a second at first, then ever faster.
function play(isOn = playback === null) {
  cancelAnimationFrame(playback);
  playback = null;
  byId("play").textContent = isOn ? "Pause" : "Play";
  let step = view.step < view.steps ? view.step : 0, before = performance.now();
  const tick = () => {
    const now = performance.now();
    step = Math.max(step + (Math.min(now - before, 100) / 1000) * (2.5 + (step * Math.log10(view.steps)) / 9), 1);
    before = now;
    if (Math.floor(step) !== view.step) change({ step: Math.floor(step) });
    if (step < view.steps) playback = requestAnimationFrame(tick);
    else play(false);
  };
  if (isOn) tick();
}

function goTo(step) {
  play(false);
  change({ step });
}

// To a thousandth of the window, so that the arithmetic and the address are short.
function moveStart(place) {
  const rounded = zoomedWindow(view.zoom).map(([low, high], axis) => {
    const decimals = Math.ceil(-Math.log10((high - low) / 1000));
    return decimals >= 0 && decimals <= 100 ? Number(place[axis].toFixed(decimals)) : Number(place[axis].toPrecision(6));
  });
  change({ start: rounded });
}

function listen() {
  const canvas = byId("landscape"), arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
  const drag = (event) => canvas.hasPointerCapture(event.pointerId) && moveStart(landscape.place(event.offsetX, event.offsetY));
  canvas.addEventListener("pointermove", drag);
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button === 0) canvas.setPointerCapture(event.pointerId);
    drag(event);
  });
  canvas.addEventListener("keydown", (event) => {
    const arrow = arrows[event.key], share = event.shiftKey ? 0.1 : 0.01;
    if (arrow) moveStart(zoomedWindow(view.zoom).map(([low, high], axis) => view.start[axis] + arrow[axis] * share * (high - low)));
    if (event.key === " ") play();
    if (arrow || event.key === " ") event.preventDefault();
  });
  byId("time").addEventListener("input", ({ target }) => goTo(stepAt(target.valueAsNumber, view.steps)));
  byId("time").addEventListener("keydown", (event) => {
    if (!arrows[event.key]) return;
    event.preventDefault();
    goTo(view.step + arrows[event.key][0] + arrows[event.key][1]);
  });
  const clicks = {
    play: () => play(),
    back: () => goTo(view.step - 1),
    forward: () => goTo(view.step + 1),
    reset: () => load(""),
    "zoom-in": () => change({ zoom: Math.min(view.zoom + 1, MOST_ZOOM) }),
    "zoom-out": () => change({ zoom: Math.max(view.zoom - 1, -MOST_ZOOM) }),
  };
  for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
  onNumber(byId("steps"), (steps) => change({ steps: clamp(Math.round(steps), 1, model.mostSteps) }));
  addEventListener("hashchange", () => load(location.hash));
  new ResizeObserver(() => change()).observe(canvas);
}

function load(address) {
  view = viewFrom(address);
  goTo(view.step);
}

const cards = model.optimizers.map((optimizer, index) => new Card(optimizer, index));
const startBoxes = model.names.map((name, axis) => {
  const label = document.createElement("label"), box = Object.assign(document.createElement("input"), { className: "number" });
  label.append(axis ? `${name} ` : `start ${name} `, box);
  byId("starts").append(label);
  onNumber(box, (number) => change({ start: view.start.with(axis, number) }));
  return box;
});
load(location.hash);
listen();
redraw();
