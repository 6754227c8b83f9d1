// What a photo's bytes say before it is decoded: its format, and which way is up.
// Browsers disagree on when they obey an orientation, so it is read here and hidden from them.

const SIGNATURES = {
  JPEG: /^\xff\xd8\xff/,
  PNG: /^\x89PNG/,
  WebP: /^RIFF....WEBP/s,
  AVIF: /^....ftyp.*avi[fs]/s,
  GIF: /^GIF8/,
  BMP: /^BM/,
  HEIC: /^....ftyp(hei|hev|mif1|msf1)/s,
  TIFF: /^(II[*+]\0|MM\0[*+])/,
  "PPM or PGM": /^P[1-6]\s/,
};
const ORIENTATION_TAG = 0x0112;
const START_OF_SCAN = 0xda;
const PNG_BIT_DEPTH = 24;

const text = (bytes) => Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

// Each yields [name, the block's content, the whole block].
const BLOCKS = {
  *JPEG(bytes, view) {
    for (let at = 2; at + 4 <= bytes.length && bytes[at] === 0xff && bytes[at + 1] !== START_OF_SCAN;) {
      const end = bytes[at + 1] === 0xff ? at + 1 : at + 2 + view.getUint16(at + 2); // or a fill byte
      const content = bytes.subarray(at + 4, end), exif = text(content.subarray(0, 6)) === "Exif\0\0";
      if (bytes[at + 1] === 0xe1) yield [exif ? "exif" : "xmp", content, bytes.subarray(at, end)];
      at = end;
    }
  },
  *PNG(bytes, view) {
    for (let at = 8, end; at + 12 <= bytes.length; at = end) {
      end = at + 12 + view.getUint32(at);
      const name = { eXIf: "exif", iTXt: "xmp" }[text(bytes.subarray(at + 4, at + 8))];
      if (name) yield [name, bytes.subarray(at + 8, end - 4), bytes.subarray(at, end)];
    }
  },
  *WebP(bytes, view) {
    for (let at = 12, end; at + 8 <= bytes.length; at = end + (end % 2)) {
      end = at + 8 + view.getUint32(at + 4, true);
      const name = { EXIF: "exif", "XMP ": "xmp" }[text(bytes.subarray(at, at + 4))];
      if (name) yield [name, bytes.subarray(at + 8, end)];
    }
  },
};

function exifOrientation(content) {
  const view = viewOf(content.subarray(text(content.subarray(0, 4)) === "Exif" ? 6 : 0));
  try {
    const little = view.getUint8(0) === "I".charCodeAt(0), first = view.getUint32(4, little) + 2;
    for (let entry = 0; entry < view.getUint16(first - 2, little); entry++) {
      const at = first + 12 * entry, long = view.getUint16(at + 2, little) === 4;
      if (view.getUint16(at, little) === ORIENTATION_TAG) {
        return long ? view.getUint32(at + 8, little) : view.getUint16(at + 8, little);
      }
    }
  } catch {
    // Broken EXIF must not cost a good image.
  }
  return undefined;
}

// `stored` is the photo without its orientation. `bytes` may be changed.
export function inspect(bytes) {
  const start = text(bytes.subarray(0, 32));
  let format = Object.keys(SIGNATURES).find((name) => SIGNATURES[name].test(start));
  if (format === "PNG" && bytes[PNG_BIT_DEPTH] === 16) format = "16-bit PNG";
  const found = {}, kept = [];
  let from = 0;
  for (const [name, content, whole] of BLOCKS[format]?.(bytes, viewOf(bytes)) ?? []) {
    found[name] ??= name === "exif"
      ? exifOrientation(content)
      : text(content).match(/tiff:Orientation(?:="|>)([0-9])/)?.[1];
    if (whole) {
      kept.push(bytes.subarray(from, whole.byteOffset));
      from = whole.byteOffset + whole.length;
    } else {
      content.fill(0); // a WebP states its total length, so nothing can be cut out
    }
  }
  const orientation = Number(found.exif ?? found.xmp ?? 1);
  return { format, orientation, stored: new Blob([...kept, bytes.subarray(from)]) };
}
