// The three pictures: the loss over the parameters, the loss over the steps, and the model over the data.

// Lightest where the loss is lowest, since that is where the paths go.
const SHADES = [[255, 254, 242], [236, 245, 228], [214, 235, 230], [199, 221, 235], [194, 204, 231], [191, 186, 219]];
const BANDS = 18, DOTTED_STEPS = 60;
const background = { key: null, value: null };

function evenly([low, high], count) {
  return Array.from({ length: count }, (_, index) => low + ((high - low) * index) / (count - 1));
}

function cached(key, make) {
  if (background.key !== String(key)) Object.assign(background, { key: String(key), value: make() });
  return background.value;
}

// The window, magnified about the nearest minimum if that is in it. Where the parameters share their units, it is
// widened until both have one scale, so that a gradient crosses the contours at a right angle.
function zoomedWindow(zoom) {
  const canvas = document.getElementById("landscape"), em = parseFloat(getComputedStyle(canvas).fontSize);
  const pixels = [canvas.clientWidth - 4.8 * em, canvas.clientHeight - 3.2 * em].map((length) => Math.max(length, 1));
  const scale = Math.max(...model.window.map(([low, high], axis) => (high - low) / pixels[axis]));
  return model.window.map(([low, high], axis) => {
    const more = model.hasOneScale ? (scale * pixels[axis] - (high - low)) / 2 : 0;
    const lowest = model.minima[0]?.[axis], fixed = zoom > 0 && lowest > low && lowest < high ? lowest : (low + high) / 2;
    return [low - more, high + more].map((end) => fixed + (end - fixed) / 1.5 ** zoom);
  });
}

// The side of a grid that takes about half a second, which on many rows of data is a coarse one.
function gridSize() {
  const began = performance.now(), point = Float64Array.from(model.start);
  for (let call = 0; call < 100; call++) lossAt(point);
  return clamp(Math.round(Math.sqrt(5e4 / (performance.now() - began))), 40, 220);
}

// Filled contours, evenly spaced in the logarithm of the loss above its lowest, so that a valley's floor shows.
function contourImage(limits, width, height) {
  const cells = gridSize(), losses = new Float64Array(cells * cells), point = new Float64Array(2);
  const [across, up] = limits.map((ends) => evenly(ends, cells));
  for (let cell = 0; cell < losses.length; cell++) {
    point[0] = across[cell % cells];
    point[1] = up[cells - 1 - Math.floor(cell / cells)];
    losses[cell] = lossAt(point);
  }
  const [floor, low, top] = quantiles(losses, 0, 0.02, 0.995), unit = low - floor || (top - floor) / 50 || 1;
  const scale = BANDS / (Math.log1p((top - floor) / unit) || 1);
  const levels = losses.map((loss) => Math.min(Math.log1p((loss - floor) / unit) * scale + 0.01, BANDS + 0.5));
  const colours = evenly([0, SHADES.length - 1.001], BANDS + 1).map((place) => {
    const [from, to] = SHADES.slice(Math.floor(place));
    return from.map((part, channel) => part + (place % 1) * (to[channel] - part));
  });

  const image = new ImageData(width, height), perColumn = (cells - 1) / width, perRow = (cells - 1) / height;
  for (let y = 0, pixel = 0; y < height; y++) {
    const row = Math.floor((y + 0.5) * perRow), down = (y + 0.5) * perRow - row;
    for (let x = 0; x < width; x++, pixel += 4) {
      const column = Math.floor((x + 0.5) * perColumn), along = (x + 0.5) * perColumn - column, cell = row * cells + column;
      const left = levels[cell] + down * (levels[cell + cells] - levels[cell]);
      const right = levels[cell + 1] + down * (levels[cell + cells + 1] - levels[cell + 1]);
      const level = left + along * (right - left);
      if (!(level >= 0)) continue; // the loss is not defined here
      // A line, one pixel wide, along each band's edge.
      const slopeX = (right - left) * perColumn, slopeY = (levels[cell + cells] - levels[cell]) * perRow;
      const distance = Math.abs(level - Math.round(level)) / Math.sqrt(slopeX * slopeX + slopeY * slopeY);
      const light = level > 0.5 && distance < devicePixelRatio ? 0.86 + (0.14 * distance) / devicePixelRatio : 1;
      const colour = colours[Math.floor(level)];
      for (let channel = 0; channel < 3; channel++) image.data[pixel + channel] = colour[channel] * light;
      image.data[pixel + 3] = 255;
    }
  }
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// The loss of one parameter, and limits that leave out steep walls and poles.
function lossCurve(limits) {
  const places = evenly(limits, 900).map((x) => [x, lossAt(Float64Array.of(x))]);
  const [least, low, middle, high, most] = quantiles(places.map(([, loss]) => loss), 0, 0.05, 0.6, 0.9, 1);
  const first = lossAt(Float64Array.from(model.start)), bottom = Math.max(least, low - 2 * (high - low));
  const wanted = Math.max(middle, first) || middle, top = Math.min(most, wanted + 0.8 * (wanted - bottom));
  return { places, limits: extent([bottom - 0.08 * (top - bottom), top]) };
}

// A run up to this step in full colour, and the rest faintly. At step 0, all of it shows in full.
function drawPath(plot, run, step, placeOf, width) {
  const { colour } = run.optimizer, now = run.sample(step);
  const past = step ? [...run.samples.filter((sample) => sample.step < step), now] : run.samples;
  if (step) plot.line([now, ...run.samples.filter((sample) => sample.step > step)].map(placeOf), `${colour}38`, width);
  plot.line(past.map(placeOf), colour, width);
  return { past, colour, now: placeOf(now), end: placeOf(past.at(-1)) };
}

// The slope that this step goes down.
function tangent(run, step, [low, high]) {
  const { before, gradient } = run.arithmetic(Math.min(step, run.last)), loss = lossAt(Float64Array.from(before));
  return [-0.08, 0.08].map((share) => [before[0] + share * (high - low), loss + share * (high - low) * gradient[0]]);
}

function drawLandscape(canvas, runs, view) {
  const limits = zoomedWindow(view.zoom), across = { limits: limits[0], label: model.names[0] };
  let plot;
  if (size === 1) {
    const curve = cached(limits, () => lossCurve(limits[0]));
    plot = new Plot(canvas, across, { limits: curve.limits, label: "loss" });
    plot.line(curve.places, "#a4a9af", 0.24);
  } else {
    plot = new Plot(canvas, across, { limits: limits[1], label: model.names[1] });
    const pixels = [plot.width, plot.height].map((length) => Math.ceil(length * devicePixelRatio));
    const image = cached([limits, pixels], () => contourImage(limits, ...pixels));
    plot.pen.drawImage(image, plot.left, plot.top, plot.width, plot.height);
  }
  if (model.bounds) plot.shadeOutside(model.bounds[0], model.bounds[1] ?? plot.up);
  const placeOf = ({ point, loss }) => [point[0], size === 1 ? loss : point[1]];
  const placeAt = (point) => placeOf({ point, loss: lossAt(Float64Array.from(point)) });
  const depths = model.minima.map((minimum) => lossAt(Float64Array.from(minimum))), floor = Math.min(...depths);
  const isLocal = depths.map((depth) => depth - floor > 1e-9 * (1 + Math.abs(floor)));
  model.minima.forEach((minimum, index) => plot.star(placeAt(minimum), isLocal[index] ? 0.6 : 0.85, isLocal[index] ? "white" : "#ffd23f"));

  // The first optimizer lies on top, and one that diverged, which sweeps over everything, underneath.
  const order = runs.toReversed().sort((a, b) => b.hasOverflowed - a.hasOverflowed);
  const drawn = order.map((run) => {
    const path = drawPath(plot, run, view.step, placeOf, 0.14);
    for (const sample of path.past.slice(0, DOTTED_STEPS)) plot.dot(placeOf(sample), size === 1 ? 0.24 : 0.17, path.colour);
    if (size === 1) plot.line(tangent(run, view.step, limits[0]), path.colour, 0.09, [0.4, 0.3]);
    return path;
  });
  plot.dot(placeAt(view.start), 0.55, "white", INK, 0.18);
  for (const { end, colour } of drawn) plot.dot(end, view.step ? 0.45 : 0.33, colour, "white");
  if (isLocal.includes(true)) plot.label(placeAt(model.minima[isLocal.indexOf(true)]), "local minimum", true);
  if (isLocal.includes(false)) plot.label(placeAt(model.minima[isLocal.indexOf(false)]), "minimum", true);
  plot.label(placeAt(view.start), "start");
  return plot;
}

// Measured from the lowest minimum on a logarithmic axis, if a run comes close to that and none goes below it.
function drawLosses(canvas, runs, view) {
  const floor = Math.min(...model.minima.map((minimum) => lossAt(Float64Array.from(minimum))));
  const first = lossAt(Float64Array.from(view.start)), gap = first - floor;
  const losses = [first, ...runs.flatMap((run) => run.samples.map(({ loss }) => loss))];
  const [lowest] = quantiles(losses, 0), rounding = Math.max(1e-10 * gap, 1e-13 * Math.abs(floor));
  const isLog = gap > rounding && lowest > floor - rounding && lowest < floor + gap / 30;
  const heightOf = (loss) => (isLog ? Math.log10(Math.max(loss - floor, rounding / 1e3)) : loss);
  // A blow-up leaves the picture, rather than flattening the other runs. So does a loss that falls into rounding.
  const reach = 3 * Math.max(Math.abs(first), gap) || 1;
  const [least, most] = isLog ? [floor + rounding, first + 100 * gap] : [first - 10 * reach, first + reach];
  const up = { limits: extent(losses.map((loss) => heightOf(clamp(loss, least, most)))), label: "loss" };
  if (isLog) Object.assign(up, { ticks: decadeTicks, label: Math.abs(floor) > rounding ? "loss − lowest" : "loss" });

  const ticks = (_, count) => {
    const marks = view.steps > LINEAR_STEPS ? decadeTicks([0, 6], 6).map(([power, text]) => [10 ** power, text]) : roundTicks([0, view.steps], count);
    return marks.filter(([step]) => Number.isInteger(step) && step <= view.steps).map(([step, text]) => [timeOf(step, view.steps), text]);
  };
  const plot = new Plot(canvas, { limits: [-0.012, 1.012], label: "step", ticks }, up);
  const placeOf = ({ step, loss }) => [timeOf(step, view.steps), heightOf(loss)];
  const drawn = runs.toReversed().map((run) => drawPath(plot, run, view.step, placeOf, 0.15));
  for (const { now, colour } of drawn) plot.dot(now, 0.33, colour, "white");
}

// Where a step lies between 0 and 1, on the time slider and in the picture of the loss. A long run is logarithmic.
const LINEAR_STEPS = 200;

function timeOf(step, steps) {
  return steps > LINEAR_STEPS ? Math.log1p(step) / Math.log1p(steps) : step / steps;
}

function stepAt(time, steps) {
  return Math.round(steps > LINEAR_STEPS ? Math.expm1(time * Math.log1p(steps)) : time * steps);
}

function drawFit(canvas, runs, view) {
  const { x, y, rows, predict, isClassifier } = model.fit;
  const across = { limits: extent(x), label: rows > x.length ? `x, in ${x.length} of ${rows.toLocaleString("en")} rows` : "x" };
  const curve = (point) => evenly(across.limits, 120).map((feature) => {
    generated[predict](Float64Array.from(point), Float64Array.of(feature), scratch);
    return [feature, scratch[0]];
  });
  // With some room toward the first model, which may lie far from the data.
  const [low, high] = extent(y, 0), near = curve(model.start).map(([, value]) => clamp(value, low - (high - low) / 2, high + (high - low) / 2));
  const plot = new Plot(canvas, across, { limits: extent([...y, ...near], 0.1), label: isClassifier ? "probability" : "y" });
  if (model.minima.length) plot.line(curve(model.minima[0]), "#c9cdd1", 0.55);
  x.forEach((feature, row) => plot.dot([feature, y[row]], x.length > 60 ? 0.15 : 0.25, FAINT));
  for (const run of runs.toReversed()) plot.line(curve(run.sample(view.step || run.last).point), run.optimizer.colour, 0.15);
  plot.line(curve(view.start), INK, 0.08, [0.4, 0.3]);
  plot.text(`dashed: start${model.minima.length ? ", grey: best" : ""}`, plot.left + 0.4 * plot.em, plot.top + 0.8 * plot.em, "left");
}
