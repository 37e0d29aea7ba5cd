// Draws the bytes that a finding's ops touch: as tiles if they are strided, and otherwise as bars.

const MAX_PIECES = 3000;

function endOf({ start, run, axes }) {
  return axes.reduce((end, { count, stride }) => end + (count - 1) * stride, start + run);
}

// The region as pieces of `rows` runs that lie `pitch` apart. Null if that takes too many.
function piecesOf(region, pitch) {
  const along = region.axes.find(({ stride }) => stride === pitch);
  let starts = [region.start];
  for (const axis of region.axes.filter((each) => each !== along)) {
    if (starts.length * axis.count > MAX_PIECES) return null;
    starts = starts.flatMap((start) => Array.from({ length: axis.count }, (_, i) => start + i * axis.stride));
  }
  return starts.map((start) => ({ start, run: region.run, rows: along?.count ?? 1 }));
}

// A piece as [first column, first row, end column, end row]. A run may wrap round to later rows.
function boxesOf({ start, run, rows }, pitch) {
  const row = Math.floor(start / pitch);
  const column = start - row * pitch;
  if (column + run <= pitch) return [[column, row, column + run, row + rows]];
  const whole = Math.floor((column + run) / pitch) - 1;
  const rest = (column + run) % pitch;
  if (column === 0 && rows === 1) {
    return [[0, row, pitch, row + whole + 1], [0, row + whole + 1, rest, row + whole + 2]].slice(0, rest ? 2 : 1);
  }
  return [
    [column, row, pitch, row + rows],
    whole > 0 && [0, row + 1, pitch, row + whole + rows],
    rest > 0 && [0, row + whole + 1, rest, row + whole + 1 + rows],
  ].filter(Boolean);
}

// What to show of [0, size): all of it, unless [begin, end) would be lost in it.
function viewOf(begin, end, size) {
  if (size && (end - begin) * 12 >= size) return [Math.min(begin, 0), Math.max(end, size)];
  const margin = Math.ceil((end - begin) / 4);
  return size ? [Math.min(begin, Math.max(begin - margin, 0)), Math.max(end, Math.min(end + margin, size))]
              : [begin, end];
}

function scale([begin, end], from, length) {
  return (value) => from + ((value - begin) / (end - begin)) * length;
}

// Labels for as many of `values` as fit, the earlier ones first.
function ticks(values, at, room, draw) {
  const taken = [];
  return values.map((value) => {
    if (taken.some((other) => Math.abs(at(other) - at(value)) < room)) return null;
    taken.push(value);
    return draw(at(value), commas(value));
  });
}

function outline(boxes, x, y) {
  const least = 1.5;
  return boxes.map(([x1, y1, x2, y2]) => {
    const width = Math.max(x(x2) - x(x1), least);
    return `M${x(x1)},${y(y1)}h${width}v${Math.max(y(y2) - y(y1), least)}h${-width}z`;
  }).join("");
}

// The boxes that both lists cover, or as many as a picture can use.
function shared(first, second) {
  const boxes = [];
  for (const a of first) {
    for (const b of second) {
      const box = [Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])];
      if (box[0] < box[2] && box[1] < box[3] && boxes.push(box) > 4 * MAX_PIECES) return boxes;
    }
  }
  return boxes;
}

function hull(boxes, low, high) {
  if (boxes.length === 0) return [];
  return [Math.min(...boxes.map((box) => box[low])), Math.max(...boxes.map((box) => box[high]))];
}

function columnTicks(values, x, y) {
  const room = Math.max(...values.map((value) => commas(value).length)) * 7 + 8;
  return ticks(values, x, room, (at, text) => svg("text", { x: at, y, "text-anchor": "middle" }, text));
}

function drawTiles(regions, shapes, pitch, size) {
  const [left, top, width, height] = [84, 24, 560, 220];
  const both = shapes.length === 2 ? shared(...shapes) : [];
  const columns = viewOf(...hull(shapes.flat(), 0, 2), pitch);
  const rows = viewOf(...hull(shapes.flat(), 1, 3), size && Math.ceil(size / pitch));
  const [x, y] = [scale(columns, left, width), scale(rows, top, height)];
  const clipped = ([x1, y1, x2, y2]) => [
    Math.max(x1, columns[0]), Math.max(y1, rows[0]), Math.min(x2, columns[1]), Math.min(y2, rows[1]),
  ];
  const ground = size ? boxesOf({ start: 0, run: size, rows: 1 }, pitch) : [[0, rows[0], pitch, rows[1]]];
  const marks = (low, high) => [both, ...shapes].flatMap((boxes) => hull(boxes, low, high));
  return svg("svg", { class: "tiles", viewBox: `0 0 ${left + width + 50} ${top + height + 10}`, role: "img" },
    svg("path", { class: "ground", d: outline(ground.map(clipped).filter((b) => b[0] < b[2] && b[1] < b[3]), x, y) }),
    shapes.map((boxes, i) => svg("path", { class: `side${regions[i].op % 2}`, d: outline(boxes, x, y) })),
    both.length > 0 && svg("path", { class: "both", d: outline(both, x, y) }),
    columnTicks([...marks(0, 2), ...columns], x, top - 8),
    ticks([...marks(1, 3), ...rows], y, 14, (at, text) =>
      svg("text", { x: left - 8, y: at + 4, "text-anchor": "end" }, `row ${text}`)));
}

function drawBars(regions, shapes, size, ops) {
  const [left, top, width, height] = [84, 24, 560, 26];
  // Of a strided region a bar shows only the extent, and extents may overlap where no bytes do.
  const both = shapes.length === 2 && regions.every(({ axes }) => axes.length === 0) ? shared(...shapes) : [];
  const columns = viewOf(...hull(shapes.flat(), 0, 2), size);
  const x = scale(columns, left, width);
  const ground = size ? [Math.max(columns[0], 0), 0, Math.min(columns[1], size), 1] : [columns[0], 0, columns[1], 1];
  const bars = shapes.map((boxes, i) => [ops[regions[i].op].role, `side${regions[i].op % 2}`, boxes]);
  if (both.length > 0) bars.push(["both", "both", both]);
  const marks = [both, ...shapes].flatMap((boxes) => hull(boxes, 0, 2));
  return svg("svg", { class: "tiles", viewBox: `0 0 ${left + width + 50} ${top + bars.length * height}`, role: "img" },
    columnTicks([...marks, ...(size ? [ground[2]] : []), ...columns], x, top - 8),
    bars.map(([label, style, boxes], i) => {
      const y = scale([0, 1], top + i * height, height - 6);
      return [
        ground[0] < ground[2] && svg("path", { class: "ground", d: outline([ground], x, y) }),
        svg("path", { class: style, d: outline(boxes, x, y) }),
        svg("text", { x: left - 8, y: y(0) + 14, "text-anchor": "end" }, label),
      ];
    }));
}

function drawMemory(finding) {
  // An imported file may count in units of its own.
  const unit = (finding.buffer?.unitBytes && finding.buffer.unit) || "byte";
  const units = (bytes) => bytes && bytes / (unit === "byte" ? 1 : finding.buffer.unitBytes);
  const regions = finding.scene.regions.map(({ op, start, run, axes }) => ({
    op, start: units(start), run: units(run), axes: axes.map(({ count, stride }) => ({ count, stride: units(stride) })),
  }));
  const size = units(finding.buffer?.size);
  const strides = regions.flatMap(({ axes }) => axes.map(({ stride }) => stride));
  const pitch = [units(finding.pitch), ...strides].find((each) => each && regions.every((r) => piecesOf(r, each)));
  const tooFine = !pitch && strides.length > 0;
  const picture = pitch
    ? drawTiles(regions, regions.map((r) => piecesOf(r, pitch).flatMap((p) => boxesOf(p, pitch))), pitch, size)
    : drawBars(regions, regions.map((r) => [[r.start, 0, endOf(r), 1]]), size, finding.ops);
  const overruns = size !== undefined && regions.some((region) => region.start < 0 || endOf(region) > size);
  for (const ground of overruns ? picture.querySelectorAll(".ground") : []) {
    picture.append(svg("path", { class: "edge", d: ground.getAttribute("d") }));
  }
  const where = finding.buffer
    ? `${finding.buffer.name} has ${count(size, unit)}`
    : "Bytes from the lowest one touched";
  const caption = `${where}${pitch ? `, shown ${commas(pitch)} to a row` : ""}.` +
    (tooFine ? " The shapes are too fine to draw, so each bar runs from a first byte to a last." : "");
  return section("Memory", html("p", { class: "caption" }, prose(caption)), picture,
    legend([
      ...regions.map(({ op }) => [`side${op % 2}`, `${finding.ops[op].name} (${finding.ops[op].role})`]),
      picture.querySelector(".edge") && ["edge", "the buffer"],
      picture.querySelector(".both") && ["both", "both"],
    ]));
}
