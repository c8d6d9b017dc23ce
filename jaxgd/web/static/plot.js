// Numbers as text, and axes on a canvas.

const INK = "#1a1a1a", FAINT = "#5f6368", RULE = "#e4e6e8";

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

function raised(exponent) {
  return [...String(exponent)].map((digit) => "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"["-0123456789".indexOf(digit)]).join("");
}

function shown(value, digits = 4) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "∞" : "−∞";
  const [factor, exponent] = value.toExponential(digits - 1).split("e").map(Number);
  const isPlain = value === 0 || (exponent >= -3 && exponent < Math.max(digits, 5));
  const text = isPlain ? String(Number(value.toPrecision(digits))) : `${factor}×10${raised(exponent)}`;
  return text.replace("-", "−").replace(/^(−?)1×/, "$1");
}

// Multiples of 1, 2 or 5 times a power of ten, with their labels.
function roundTicks([low, high], count) {
  const rough = (high - low) / Math.max(count, 2), power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), first = Math.ceil(low / gap);
  const digits = clamp(Math.ceil(Math.log10(Math.max(-low, high) / gap)) + 1, 3, 15);
  const values = Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
  return values.map((value) => [value, shown(value, digits)]);
}

// The same for an axis that holds logarithms.
function decadeTicks([low, high], count) {
  const ticks = roundTicks([low, Math.max(high, low + count)], count).filter(([exponent]) => exponent <= high);
  return ticks.map(([exponent]) => [exponent, Math.abs(exponent) < 4 ? shown(10 ** exponent) : `10${raised(exponent)}`]);
}

// Limits that hold the finite values, with some room.
function extent(values, margin = 0.06) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [0, 0];
  const room = high - low > 1e-12 * Math.abs(high) ? margin * (high - low) : Math.abs(high) / 10 || 1;
  return [low - room, high + room];
}

function quantiles(values, ...shares) {
  const sorted = Float64Array.from(values).filter(Number.isFinite).sort();
  return shares.map((share) => sorted[Math.round(share * (sorted.length - 1))] ?? 0);
}

// Clears a canvas and draws axes on it. Each axis has `limits`, a `label`, and perhaps its own way to make `ticks`.
class Plot {
  constructor(canvas, across, up) {
    const { clientWidth: width, clientHeight: height } = canvas, pen = canvas.getContext("2d");
    const em = parseFloat(getComputedStyle(canvas).fontSize);
    Object.assign(this, { pen, em, across: across.limits, up: up.limits });
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: `${0.92 * em}px system-ui, sans-serif`, lineJoin: "round", textBaseline: "middle" });

    this.top = 0.5 * em;
    this.height = Math.max(height - 3.2 * em, 1);
    const upTicks = (up.ticks ?? roundTicks)(up.limits, Math.max(5, Math.floor(this.height / (2.4 * em))));
    this.left = 2 * em + Math.max(em, ...upTicks.map(([, text]) => pen.measureText(text).width));
    this.width = Math.max(width - this.left - 0.9 * em, 1);
    const acrossTicks = (across.ticks ?? roundTicks)(across.limits, Math.max(3, Math.floor(this.width / (4.2 * em))));
    const bottom = this.top + this.height;

    for (const [value, text] of acrossTicks) {
      this.text(text, Math.min(this.x(value), width - pen.measureText(text).width / 2), bottom + 0.85 * em, "center");
      this.line([[value, up.limits[0]], [value, up.limits[1]]], RULE, 0.07);
    }
    for (const [value, text] of upTicks) {
      this.text(text, this.left - 0.4 * em, this.y(value), "right");
      this.line([[across.limits[0], value], [across.limits[1], value]], RULE, 0.07);
    }
    this.text(across.label, this.left + this.width / 2, bottom + 2 * em, "center", INK);
    pen.save();
    pen.rotate(-Math.PI / 2);
    this.text(up.label, -(this.top + this.height / 2), 0.7 * em, "center", INK);
    pen.restore();

    Object.assign(pen, { strokeStyle: "#9aa0a6", lineWidth: 1 });
    pen.beginPath();
    pen.rect(this.left, this.top, this.width, this.height);
    pen.stroke();
    pen.clip();
  }

  x(value) {
    return this.left + (this.width * (value - this.across[0])) / (this.across[1] - this.across[0]);
  }

  y(value) {
    return this.top + (this.height * (this.up[1] - value)) / (this.up[1] - this.up[0]);
  }

  // The place under a pixel, kept inside the axes.
  place(x, y) {
    const shares = [(x - this.left) / this.width, 1 - (y - this.top) / this.height];
    return [this.across, this.up].map(([low, high], axis) => low + clamp(shares[axis], 0, 1) * (high - low));
  }

  text(text, x, y, textAlign, fillStyle = FAINT) {
    Object.assign(this.pen, { textAlign, fillStyle }).fillText(text, x, y);
  }

  // Widths and radii are in em. A canvas loses lines that reach very far out, so those are shortened.
  line(places, colour, width, dashes = []) {
    const { pen, em } = this, far = 2e4;
    let from = null;
    pen.beginPath();
    for (const [across, up] of places) {
      const to = [this.x(across), this.y(up)], reach = Math.max(Math.abs(to[0]), Math.abs(to[1]));
      if (reach < far) {
        if (from && Math.abs(to[0] - from[0]) + Math.abs(to[1] - from[1]) < 0.3) continue;
        if (from) pen.lineTo(...to);
        else pen.moveTo(...to);
      } else if (from && Number.isFinite(reach)) {
        pen.lineTo(...to.map((end, axis) => from[axis] + ((end - from[axis]) * far) / reach));
      }
      from = reach < far ? to : null;
    }
    pen.setLineDash(dashes.map((length) => length * em));
    Object.assign(pen, { strokeStyle: colour, lineWidth: width * em }).stroke();
    pen.setLineDash([]);
  }

  shadeOutside(across, up) {
    const { pen } = this;
    const [left, right] = across.map((end) => this.x(clamp(end, ...this.across)));
    const [bottom, top] = up.map((end) => this.y(clamp(end, ...this.up)));
    pen.beginPath();
    pen.rect(this.left, this.top, this.width, this.height);
    pen.rect(left, top, right - left, bottom - top);
    Object.assign(pen, { fillStyle: "#30303040" }).fill("evenodd");
  }

  dot([across, up], radius, fill, edge = null, edgeWidth = 0.12) {
    const { pen, em } = this;
    pen.beginPath();
    pen.arc(this.x(across), this.y(up), radius * em, 0, 2 * Math.PI);
    Object.assign(pen, { fillStyle: fill }).fill();
    if (edge) Object.assign(pen, { strokeStyle: edge, lineWidth: edgeWidth * em }).stroke();
  }

  star([across, up], size, fillStyle) {
    const { pen, em } = this;
    pen.beginPath();
    for (let corner = 0; corner < 10; corner++) {
      const radius = (corner % 2 ? 0.45 : 1) * size * em, angle = (corner * Math.PI) / 5;
      pen.lineTo(this.x(across) + radius * Math.sin(angle), this.y(up) - radius * Math.cos(angle));
    }
    pen.closePath();
    Object.assign(pen, { fillStyle, strokeStyle: INK, lineWidth: 0.07 * em }).fill();
    pen.stroke();
  }

  // Words beside a place, on whichever side has room, in a white halo.
  label([across, up], text, isBelow = false) {
    const { pen, em } = this, [x, y] = [this.x(across), this.y(up)], half = pen.measureText(text).width / 2 + 3;
    if (!(x > this.left - 1 && x < this.left + this.width + 1 && y > this.top - 1 && y < this.top + this.height + 1)) return;
    const goesBelow = isBelow ? y < this.top + this.height - 2.2 * em : y < this.top + 2.2 * em;
    const spot = [clamp(x, this.left + half, this.left + this.width - half), y + (goesBelow ? 1.4 : -1.4) * em];
    Object.assign(pen, { textAlign: "center", strokeStyle: "#ffffffcc", lineWidth: 0.25 * em }).strokeText(text, ...spot);
    this.text(text, ...spot, "center", INK);
  }
}
