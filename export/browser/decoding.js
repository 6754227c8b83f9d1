// A file to an upright picture, as serve_min/pixels.py and transparency.py make it.
// A picture is {width, height, data}, with four bytes a pixel. No canvas resizes the model's pixels.

import { VisitorError } from "./errors.js";
import { inspect } from "./headers.js";

const READABLE = ["JPEG", "PNG", "WebP", "AVIF", "GIF", "BMP"];
const STRIP_ROWS = 256; // a phone has no canvas the size of its photos
const VISIBLE_CONTRAST = 32, HIDDEN_BELOW = 0.02;
const PREVIEW_SIDE = 640;

export async function decode(file, rules) {
  if (!file.size) throw new VisitorError("The file is empty.");
  const { format, orientation, stored } = inspect(new Uint8Array(await file.arrayBuffer()));
  if (!READABLE.includes(format)) {
    throw new VisitorError(format
      ? `This page cannot read ${format} photos. Save it as an ordinary JPEG, and try that.`
      : `That is not a photo in a format that this page reads (${READABLE.join(", ")}).`);
  }
  checkCanvas();
  const bitmap = await createImageBitmap(stored, { colorSpaceConversion: "none" }).catch(() => {
    throw new VisitorError(`This ${format} is damaged or incomplete, or too much for this browser.`);
  });
  try {
    const limit = format === "JPEG" ? rules.max_jpeg_pixels : rules.max_pixels;
    if (bitmap.width * bitmap.height > limit) {
      throw new VisitorError(`Over ${limit / 1e6} megapixels: choose a smaller photo.`);
    }
    if (format !== "JPEG") return upright(flattened(bitmap, rules.first_rules), orientation);
    const scale = jpegScale(bitmap, rules);
    return upright(await scaledByLibjpeg(stored, bitmap, scale) ?? read(bitmap, 255, scale), orientation);
  } finally {
    bitmap.close();
  }
}

function newCanvas(width, height) {
  return new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
}

// Some privacy settings answer every read of a canvas with noise, which the model would then judge.
function checkCanvas() {
  const canvas = newCanvas(16, 16);
  canvas.fillRect(0, 0, 16, 16);
  if (canvas.getImageData(0, 0, 16, 16).data.some((value, at) => at % 4 < 3 && value > 8)) {
    throw new VisitorError("This browser's fingerprinting protection hides pictures from the page. " +
      "Allow canvas access for this site, and try again.");
  }
}

function jpegScale({ width, height }, rules) {
  if (width * height <= rules.scaled_above) return 1;
  return [8, 4, 2].find((scale) => Math.min(width, height) >= scale * rules.scaled_side) ?? 1;
}

// The server has libjpeg scale a large JPEG as it decodes. Means of the full picture are a level
// off in a fifth of the values, which can move a percentage by 3 points, so the browser's own libjpeg
// is asked first. Asked for one pixel more, a decoder that scales another way gives itself away.
async function scaledByLibjpeg(jpeg, { width, height }, scale) {
  if (scale === 1 || !self.ImageDecoder) return undefined;
  [width, height] = [width, height].map((side) => Math.ceil(side / scale));
  const decoder = new ImageDecoder({
    data: await jpeg.arrayBuffer(), type: "image/jpeg", colorSpaceConversion: "none",
    desiredWidth: width + 1, desiredHeight: height + 1,
  });
  const { image } = await decoder.decode().catch(() => ({}));
  const exact = image?.displayWidth === width && image.displayHeight === height;
  const picture = exact ? read(await createImageBitmap(image, { colorSpaceConversion: "none" }), 255) : undefined;
  image?.close();
  decoder.close();
  return picture;
}

// On a grey `background`, as means of `scale` by `scale` pixels: close to libjpeg's scaling.
function read(bitmap, background, scale = 1) {
  const width = Math.ceil(bitmap.width / scale), height = Math.ceil(bitmap.height / scale);
  const data = new Uint8ClampedArray(4 * width * height);
  const canvas = newCanvas(bitmap.width, STRIP_ROWS);
  canvas.fillStyle = `rgb(${background} ${background} ${background})`;
  for (let top = 0; top < bitmap.height; top += STRIP_ROWS) {
    canvas.fillRect(0, 0, bitmap.width, STRIP_ROWS);
    canvas.drawImage(bitmap, 0, -top);
    const strip = canvas.getImageData(0, 0, bitmap.width, Math.min(STRIP_ROWS, bitmap.height - top));
    data.set(scale === 1 ? strip.data : blockMeans(strip, scale), (4 * width * top) / scale);
  }
  return { width, height, data };
}

function blockMeans({ width, height, data }, scale) {
  const means = new Uint8ClampedArray(4 * Math.ceil(width / scale) * Math.ceil(height / scale));
  for (let top = 0, to = 0; top < height; top += scale) {
    for (let left = 0; left < width; left += scale) {
      const right = Math.min(left + scale, width), bottom = Math.min(top + scale, height);
      for (let channel = 0; channel < 4; channel++) {
        let sum = 0;
        for (let y = top; y < bottom; y++) {
          for (let x = left; x < right; x++) sum += data[4 * (y * width + x) + channel];
        }
        means[to++] = sum / ((right - left) * (bottom - top));
      }
    }
  }
  return means;
}

// On white, unless that hides a picture which black shows.
function flattened(bitmap, alwaysWhite) {
  const onWhite = read(bitmap, 255), shown = standingOut(onWhite, 255);
  if (alwaysWhite || shown >= HIDDEN_BELOW * bitmap.width * bitmap.height) return onWhite;
  const onBlack = read(bitmap, 0);
  return shown >= HIDDEN_BELOW * standingOut(onBlack, 0) ? onWhite : onBlack;
}

function standingOut({ data }, background) {
  const counts = [0, 0, 0, 0];
  for (let at = 0; at < data.length; at++) {
    if (Math.abs(data[at] - background) > VISIBLE_CONTRAST) counts[at & 3]++;
  }
  return Math.max(...counts.slice(0, 3));
}

function upright(picture, orientation) {
  if (!(orientation >= 2 && orientation <= 8)) return picture;
  const turned = orientation >= 5;
  const fromRight = [2, 3, 7, 8].includes(orientation), fromBottom = [3, 4, 6, 7].includes(orientation);
  const [width, height] = turned ? [picture.height, picture.width] : [picture.width, picture.height];
  const stored = new Uint32Array(picture.data.buffer), shown = new Uint32Array(stored.length);
  for (let y = 0; y < picture.height; y++) {
    const row = fromBottom ? picture.height - 1 - y : y;
    for (let x = 0; x < picture.width; x++) {
      const column = fromRight ? picture.width - 1 - x : x;
      shown[turned ? x * width + y : y * width + x] = stored[row * picture.width + column];
    }
  }
  return { width, height, data: new Uint8ClampedArray(shown.buffer) };
}

export async function thumbnail({ width, height, data }) {
  const shrink = Math.max(width, height, PREVIEW_SIDE) / PREVIEW_SIDE;
  const [resizeWidth, resizeHeight] = [width, height].map((side) => Math.ceil(side / shrink));
  const small = await createImageBitmap(
    new ImageData(data, width, height), { resizeWidth, resizeHeight, resizeQuality: "medium" });
  const canvas = newCanvas(resizeWidth, resizeHeight);
  canvas.drawImage(small, 0, 0);
  small.close();
  return canvas.canvas.convertToBlob({ type: "image/jpeg" });
}
