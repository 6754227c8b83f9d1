// `crop` and `normalise` of serve_min/pixels.py, with Pillow's resize to the bit.

const PRECISION = 22; // Pillow's weights are fixed-point numbers with this many bits

const sinc = (x) => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));
const cubic = (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0);
// How far each reaches, and its weight at a distance.
const FILTERS = {
  box: [0.5, (x) => Number(x > -0.5 && x <= 0.5)],
  bilinear: [1, (x) => Math.max(1 - Math.abs(x), 0)],
  hamming: [1, (x) => (Math.abs(x) < 1 ? sinc(x) * (0.54 + 0.46 * Math.cos(Math.PI * x)) : 0)],
  bicubic: [2, (x) => cubic(Math.abs(x))],
  lanczos: [3, (x) => (x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0)],
};

// Python's `round`, which takes a half to the even neighbour.
const round = (x) => (x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

// For `count` resized places from `first` on: where their sources start, and their weights.
function kernels(size, resized, first, count, interpolation) {
  const scale = size / resized, stretch = Math.max(scale, 1);
  if (interpolation === "nearest") { // Pillow adds up its steps, and so their rounding errors
    let place = scale / 2;
    for (let n = 0; n < first; n++) place += scale;
    return Array.from({ length: count }, (_, n) => [Math.trunc(n ? (place += scale) : place), [1 << PRECISION]]);
  }
  const [reach, weight] = FILTERS[interpolation];
  return Array.from({ length: count }, (_, n) => {
    const centre = (first + n + 0.5) * scale;
    const start = Math.max(Math.trunc(centre - reach * stretch + 0.5), 0);
    const end = Math.min(Math.trunc(centre + reach * stretch + 0.5), size);
    const weights = Array.from({ length: end - start }, (_, k) => weight((start + k - centre + 0.5) * (1 / stretch)));
    const sum = weights.reduce((a, b) => a + b);
    return [start, weights.map((w) => Math.trunc((w / sum) * (1 << PRECISION) + Math.sign(w) / 2))];
  });
}

// One of the resize's two passes. Like Pillow's, each rounds to bytes.
function resample(picture, columns, rows) {
  const width = columns?.length ?? picture.width, height = rows?.length ?? picture.height;
  const data = new Uint8ClampedArray(4 * width * height), step = columns ? 4 : 4 * picture.width;
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const [start, weights] = columns ? columns[x] : rows[y];
      const from = 4 * (columns ? y * picture.width + start : start * picture.width + x);
      for (let channel = 0; channel < 3; channel++) {
        let sum = 1 << (PRECISION - 1);
        for (let k = 0; k < weights.length; k++) sum += picture.data[from + k * step + channel] * weights[k];
        data[4 * (y * width + x) + channel] = sum >> PRECISION;
      }
    }
  }
  return { width, height, data };
}

function resizedSize({ width, height }, { resize_mode: mode, resize_to: [toWidth, toHeight] }) {
  if (mode === "squash") return [toWidth, toHeight];
  if (mode === "center" && toWidth === toHeight) {
    const longer = Math.trunc((toWidth * Math.max(width, height)) / Math.min(width, height));
    return width <= height ? [toWidth, longer] : [longer, toHeight];
  }
  const ratio = (mode === "border" ? Math.max : Math.min)(width / toWidth, height / toHeight);
  return [width, height].map((side) => Math.max(round(side / ratio), 1));
}

// The model's bytes, as (3, height, width).
export function crop(picture, rules) {
  const [width, height] = resizedSize(picture, rules);
  const keptWidth = Math.min(width, rules.width), keptHeight = Math.min(height, rules.height);
  const half = (margin) => (rules.floor_margins ? Math.floor : round)(margin / 2);
  const columns = kernels(picture.width, width, half(width - keptWidth), keptWidth, rules.interpolation);
  const rows = kernels(picture.height, height, half(height - keptHeight), keptHeight, rules.interpolation);
  const rowsFirst = picture.height - height > Math.max(2 * (picture.width - width), 0); // as in Pillow
  const { data: kept } = rowsFirst
    ? resample(resample(picture, null, rows), columns, null)
    : resample(resample(picture, columns, null), null, rows);
  const across = rules.width - keptWidth, down = rules.height - keptHeight;
  const withMean = rules.first_rules ? Math.max(across, down) > 1 : rules.resize_mode === "border";
  const area = rules.width * rules.height, planes = new Uint8Array(3 * area);
  for (let channel = 0; channel < 3; channel++) {
    const plane = planes.subarray(channel * area, (channel + 1) * area);
    plane.fill(withMean ? round(255 * rules.mean[channel]) : 0);
    for (let y = 0; y < keptHeight; y++) {
      const to = (y + (down >> 1)) * rules.width + (across >> 1);
      for (let x = 0; x < keptWidth; x++) plane[to + x] = kept[4 * (y * keptWidth + x) + channel];
    }
  }
  return planes;
}

export function normalise(planes, { mean, std }) {
  const area = planes.length / 3, { fround } = Math;
  return Float32Array.from(planes, (byte, at) => {
    const channel = Math.trunc(at / area);
    return fround(fround(byte / 255) - fround(mean[channel])) / fround(std[channel]);
  });
}
