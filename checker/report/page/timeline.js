// Draws a scene: a row for each queue, with logical time running to the right.

const ROW_MARGIN = 38;
const LINE_HEIGHT = 14;
const BOX_MARGIN = 12;
const CHARACTER_WIDTH = 7.25;
const LINE_LETTERS = 26;
const QUEUE_LETTERS = 24;
const VIA_LABELS = { issuer: "", after: "", queue: "", "...": "further waits" };

// The whole name, in lines that end after a separator where they can.
function linesOf(name, most) {
  const lines = [""];
  for (const word of name.split(/(?<=[ <]|[^_ ]_|::)/)) {
    for (const letters = [...word]; letters.length > 0;) {
      const piece = letters.splice(0, most);
      if (lines.at(-1) && [...lines.at(-1)].length + piece.length > most) lines.push("");
      lines[lines.length - 1] += piece.join("");
    }
  }
  return lines;
}

function measure(node) {
  const lines = linesOf(node.finish ? `end of ${node.name}` : node.name, LINE_LETTERS);
  const width = Math.max(Math.max(...lines.map((line) => [...line].length)) * CHARACTER_WIDTH + 16, 36);
  return { ...node, lines, width, height: lines.length * LINE_HEIGHT + BOX_MARGIN };
}

// Gives each node an x. One that has a `least` starts no earlier.
function placeAlong(nodes, arrows) {
  const lastOfLine = new Map();
  nodes.forEach((node, i) => {
    node.x = node.least ?? 14;
    const before = node.inLine && lastOfLine.get(node.line);
    if (before) {
      node.before = before;
      node.hidden = node.opsBefore - before.opsBefore - (before.finish ? 0 : 1);
      const gap = (node.hidden > 0 ? count(node.hidden, "op").length * 7 + 10 : 0) +
        (node.roomy || before.roomy ? 40 : 14);
      node.x = Math.max(node.x, before.x + before.width + gap);
    }
    for (const arrow of arrows.filter(({ to }) => to === i)) {
      node.x = Math.max(node.x, nodes[arrow.from].x + nodes[arrow.from].width + 64);
    }
    lastOfLine.set(node.line, node);
  });
}

// Gives each node a y, and returns the rows. Ops that may run side by side spread over several.
function placeAcross(nodes) {
  const rows = [];
  const byPlace = (a, b) =>
    b.queue.includes("thread") - a.queue.includes("thread") ||
    a.queue.localeCompare(b.queue, "en", { numeric: true }) || a.line - b.line;
  for (const node of [...nodes].sort((a, b) => byPlace(a, b) || a.x - b.x)) {
    const fits = (row) => row.line === node.line && (node.inLine || row.end + 10 <= node.x);
    let row = rows.find(fits);
    if (!row) {
      const first = !rows.some(({ line }) => line === node.line);
      row = { line: node.line, inLine: node.inLine, name: first ? node.queue || "no queue" : "" };
      row.names = linesOf(row.name, QUEUE_LETTERS);
      row.height = row.names.length * LINE_HEIGHT + BOX_MARGIN;
      rows.push(row);
    }
    row.end = node.x + node.width;
    row.height = Math.max(row.height, node.height + ROW_MARGIN);
    node.row = row;
  }
  let top = 0;
  for (const row of rows) {
    row.y = top + row.height / 2;
    top += row.height;
  }
  for (const node of nodes) node.y = node.row.y;
  return rows;
}

function drawArrow(from, to, style, label) {
  const [x1, x2] = [from.x + from.width, to.x - 2];
  const bend = x2 > x1 ? Math.max((x2 - x1) / 2, 20) : 46;
  let path = `M${x1},${from.y} C${x1 + bend},${from.y} ${x2 - bend},${to.y} ${x2},${to.y}`;
  const side = to.y > from.y ? -1 : 1;
  if (x2 <= x1 && from.y !== to.y) {
    // Back against the flow, between the rows, so as to cross no box.
    const y = to.y + (side * to.row.height) / 2;
    path = `M${x1},${from.y} h2 q5,0 5,${-side * 5} V${y + side * 5} q0,${-side * 5} -5,${-side * 5}
            H${x2 - 9} q-5,0 -5,${-side * 5} V${to.y + side * 5} q0,${-side * 5} 5,${-side * 5} H${x2}`;
  }
  // A forward arrow's label sits by its head, and a backward one's beside the turn that it takes.
  const at = x2 > x1
    ? { x: x2 + 4, y: to.y + side * (to.height / 2 + 8) + 4 }
    : { x: x1 + 14, y: to.y + (side * to.row.height) / 2 + 4 };
  return svg("g", { class: style },
    svg("path", { d: path, "marker-end": `url(#head-${style})` }),
    label && svg("text", at, label));
}

// Of several like arrows into one op, only the first is labelled.
function drawWait({ from, to, via }, i, arrows, nodes) {
  const first = arrows.findIndex((other) => other.to === to && other.via === via) === i;
  return drawArrow(nodes[from], nodes[to], via === "issuer" ? "issued" : "wait", first && (VIA_LABELS[via] ?? via));
}

function drawNode(node) {
  const about = [node.name, node.location, node.place, node.phase, `op ${node.index}`];
  const top = node.y - node.height / 2;
  return svg("g", { class: `node ${node.sync ? "sync" : ""} ${node.style ?? ""}` },
    svg("title", {}, about.filter(Boolean).join("\n")),
    svg("rect", { x: node.x, y: top, width: node.width, height: node.height, rx: node.sync ? 13 : 4 }),
    svg("text", {}, node.lines.map((line, i) =>
      svg("tspan", { x: node.x + node.width / 2, y: top + BOX_MARGIN / 2 + (i + 1) * LINE_HEIGHT - 3 }, line))),
    node.hidden > 0 && svg("text", {
      class: "hidden", x: (node.before.x + node.before.width + node.x) / 2, y: node.y - 6,
    }, count(node.hidden, "op")));
}

function drawRace(a, b) {
  const x = Math.max(a.x, b.x);
  const width = Math.min(a.x + a.width, b.x + b.width) - x;
  const y = Math.min(a.y, b.y);
  return svg("rect", { class: "race", x, y, width: Math.max(width, 2), height: Math.abs(a.y - b.y) });
}

function drawTimeline(scene) {
  const nodes = scene.nodes.map(measure);
  const parties = scene.parties.map((i) => nodes[i]);
  parties.forEach((node, i) => (node.style = `party side${i % 2}`));
  if (scene.missing) nodes[scene.missing.from].roomy = nodes[scene.missing.to].roomy = true;
  if (scene.lastCommon !== undefined) nodes[scene.lastCommon].style = "common";

  placeAlong(nodes, scene.arrows);
  if (scene.unordered) {
    // Nothing keeps the two apart, so show them at the same time.
    const least = Math.max(...parties.map((node) => node.x), 32);
    const width = Math.max(...parties.map((node) => node.width));
    for (const node of parties) Object.assign(node, { least, width });
    placeAlong(nodes, scene.arrows);
  }
  const rows = placeAcross(nodes);
  const width = Math.max(...nodes.map((node) => node.x + node.width)) + (scene.missing ? 110 : 24);

  const head = (style) => svg("marker", {
    id: `head-${style}`, class: style, viewBox: "0 0 8 8", refX: 7, refY: 4, orient: "auto",
    markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse",
  }, svg("polygon", { points: "0,0 8,4 0,8" }));
  const height = rows.reduce((sum, row) => sum + row.height, 0);
  const isDirect = !scene.missing?.via;
  const picture = svg("svg", { width, height, role: "img", "aria-label": "timeline" },
    svg("defs", {}, head("wait"), head("issued"), head("missing")),
    rows.map(({ y, inLine }) => inLine && svg("line", { class: "queue", x1: 0, x2: "100%", y1: y, y2: y })),
    scene.unordered && drawRace(parties[0], parties.at(-1)),
    scene.arrows.map((arrow, i) => drawWait(arrow, i, scene.arrows, nodes)),
    scene.missing && drawArrow(nodes[scene.missing.from], nodes[scene.missing.to], "missing",
      isDirect ? "missing wait" : "missing order"),
    nodes.map(drawNode));

  const name = (row) =>
    html("div", { style: `height:${row.height}px` }, row.names.map((line) => html("span", {}, line)));
  return section("Timeline",
    html("div", { class: "timeline" },
      html("div", { class: "names" }, rows.map(name)),
      html("div", { class: "scroll", tabindex: 0 }, picture)),
    legend([
      ...parties.slice(0, 2).map((node, i) => [`side${i}`, i === 0 ? "the first op" : "the second op"]),
      scene.unordered && ["race", "unordered: either may run first"],
      scene.missing && ["missing", isDirect ? "the wait to add" : "the order that the fix gives, by way of other ops"],
      picture.querySelector("g.wait") && ["wait", "a wait that is there"],
      picture.querySelector("g.issued") && ["issued", "issued after"],
      scene.lastCommon !== undefined && ["common", "the last op that both follow"],
    ]));
}
