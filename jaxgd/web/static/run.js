// Runs the generated functions. Each takes flat arrays, and writes its result into one more.

const size = model.names.length;
const scratch = new Float64Array(1);

function lossAt(point) {
  generated[model.loss](point, scratch);
  return scratch[0];
}

// One optimizer's path from one start.
class Run {
  constructor(optimizer, settings, start, steps) {
    Object.assign(this, { optimizer, steps, settings: Float64Array.from(settings), start: Float64Array.from(start) });
    this.path = new Float64Array((steps + 1) * size);
    this.state = this.firstState();
    this.last = 0; // the last step so far whose parameters are finite
    this.hasOverflowed = false;
    this.losses = new Map(); // at the steps that have been drawn
    this.replay = { step: 0, state: this.firstState() };
    generated[optimizer.point](this.state, this.path);
  }

  firstState() {
    const state = new Float64Array(this.optimizer.size);
    generated[this.optimizer.start](this.start, this.settings, state);
    return state;
  }

  get isDone() {
    return this.hasOverflowed || this.last === this.steps;
  }

  // Takes steps until the deadline, so that a long run never freezes the page.
  advance(deadline) {
    const { state, settings, path, steps } = this;
    const step = generated[this.optimizer.step], report = generated[this.optimizer.point];
    const point = new Float64Array(size);
    let last = this.last;
    while (last < steps && !this.hasOverflowed) {
      step(state, settings, state);
      report(state, point);
      this.hasOverflowed = !Number.isFinite(point[0] + point[size - 1]);
      if (this.hasOverflowed) break;
      last++;
      for (let axis = 0; axis < size; axis++) path[last * size + axis] = point[axis];
      if (last % 256 === 0 && performance.now() > deadline) break;
    }
    this.last = last;
    this.samples = sampleSteps(last).map((step) => this.sample(step));
  }

  sample(step) {
    step = Math.min(step, this.last);
    const point = this.path.subarray(step * size, (step + 1) * size);
    if (!this.losses.has(step)) this.losses.set(step, lossAt(point));
    return { step, point, loss: this.losses.get(step) };
  }

  // What happens in one step. Only the path is kept, so the state is found by taking the steps again.
  arithmetic(step) {
    const { optimizer, settings } = this;
    if (step < this.replay.step) this.replay = { step: 0, state: this.firstState() };
    if (step === this.last && !this.hasOverflowed) this.replay = { step, state: this.state.slice() };
    const { replay } = this;
    for (; replay.step < step; replay.step++) generated[optimizer.step](replay.state, settings, replay.state);
    const numbers = new Float64Array((4 + optimizer.memory.length) * size);
    generated[optimizer.arithmetic](replay.state, settings, numbers);
    const rows = Array.from({ length: numbers.length / size }, (_, row) => [...numbers.subarray(row * size, (row + 1) * size)]);
    const [before, gradient, update, after, ...memory] = rows;
    return { before, gradient, update, after, memory };
  }
}

// Every early step, then pairs of neighbours, so that a late zig-zag shows both of its sides.
function sampleSteps(last) {
  const early = Math.min(last, 600), later = 250;
  const steps = new Set(Array(early + 1).keys());
  for (let place = 1; place <= later && early < last; place++) {
    for (const step of [early * (last / early) ** (place / later), early + ((last - early) * place) / later]) {
      steps.add(Math.round(step) - 1).add(Math.round(step));
    }
  }
  return [...steps].sort((a, b) => a - b);
}

// The minimum that Newton's method reaches from this point, in a list that is empty if it reaches none.
function minimaFrom(point) {
  const place = Float64Array.from(point), before = new Float64Array(size);
  for (let turn = 0; turn < 30; turn++) {
    before.set(place);
    generated[model.newton](place, place);
  }
  const hasStopped = model.window.every(([low, high], axis) => Math.abs(place[axis] - before[axis]) < 1e-9 * (high - low));
  return hasStopped ? [[...place]] : [];
}

// The step size above which the optimizer is unstable at this minimum, where the step's Jacobian has an eigenvalue
// outside the unit circle. Null if there is none.
function stabilityLimit(optimizer, settings, minimum) {
  if (!minimum) return null;
  const { order } = optimizer, trial = Float64Array.from(settings);
  const rate = optimizer.settings.findIndex(({ name }) => name === optimizer.limited);
  const state = new Float64Array(optimizer.size), jacobian = new Float64Array(order * order);
  const isUnstable = (exponent) => {
    trial[rate] = 10 ** exponent;
    generated[optimizer.start](Float64Array.from(minimum), trial, state);
    generated[optimizer.jacobian](state, trial, jacobian);
    return logSpectralRadius(jacobian, order) > 1e-8;
  };
  const middle = Math.log10(Math.abs(optimizer.settings[rate].value) || 1);
  let low = middle - 12, high = middle + 12;
  if (isUnstable(low) || !isUnstable(high)) return null;
  while (high - low > 1e-8) {
    if (isUnstable((low + high) / 2)) high = (low + high) / 2;
    else low = (low + high) / 2;
  }
  return 10 ** low;
}

// By Gelfand's formula, ρ = lim ‖Aⁿ‖^(1/n), with n doubled by squaring.
function logSpectralRadius(matrix, order) {
  let power = matrix.slice(), square = matrix.slice(), logarithm = 0;
  for (let doubling = 0; doubling < 40; doubling++) {
    let norm = 0;
    for (const entry of power) norm = Math.max(norm, Math.abs(entry));
    if (norm === 0) return -Infinity;
    logarithm += Math.log(norm) / 2 ** doubling;
    for (let row = 0; row < order; row++) {
      for (let column = 0; column < order; column++) {
        let sum = 0;
        for (let k = 0; k < order; k++) sum += (power[row * order + k] / norm) * (power[k * order + column] / norm);
        square[row * order + column] = sum;
      }
    }
    [power, square] = [square, power];
  }
  return logarithm;
}
