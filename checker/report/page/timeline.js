// Draws a scene: a row for each queue, with logical time running to the right.

const ROW_HEIGHT = 64;
const BOX_HEIGHT = 26;
const CHARACTER_WIDTH = 7.25;
const MAX_LABEL = 27;
const VIA_LABELS = { issuer: "", after: "", queue: "", "...": "further waits" };

function labelOf(node) {
  const letters = [...node.name];
  const half = (MAX_LABEL - 1) / 2;
  const name = letters.length > MAX_LABEL
    ? [...letters.slice(0, half), "…", ...letters.slice(-half)].join("")
    : node.name;
  return node.finish ? `end of ${name}` : name;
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
      row.y = (rows.length + 0.5) * ROW_HEIGHT;
      rows.push(row);
    }
    row.end = node.x + node.width;
    node.y = row.y;
  }
  return rows;
}

function drawArrow(from, to, style, label) {
  const [x1, x2] = [from.x + from.width, to.x - 2];
  const bend = x2 > x1 ? Math.max((x2 - x1) / 2, 20) : 46;
  let path = `M${x1},${from.y} C${x1 + bend},${from.y} ${x2 - bend},${to.y} ${x2},${to.y}`;
  const side = to.y > from.y ? -1 : 1;
  if (x2 <= x1 && from.y !== to.y) {
    // Back against the flow, between the rows, so as to cross no box.
    const y = to.y + (side * ROW_HEIGHT) / 2;
    path = `M${x1},${from.y} h2 q5,0 5,${-side * 5} V${y + side * 5} q0,${-side * 5} -5,${-side * 5}
            H${x2 - 9} q-5,0 -5,${-side * 5} V${to.y + side * 5} q0,${-side * 5} 5,${-side * 5} H${x2}`;
  }
  // A forward arrow's label sits by its head, and a backward one's beside the turn that it takes.
  const at = x2 > x1
    ? { x: x2 + 4, y: to.y + side * 21 + 4 }
    : { x: x1 + 14, y: to.y + (side * ROW_HEIGHT) / 2 + 4 };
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
  const top = node.y - BOX_HEIGHT / 2;
  return svg("g", { class: `node ${node.sync ? "sync" : ""} ${node.style ?? ""}` },
    svg("title", {}, about.filter(Boolean).join("\n")),
    svg("rect", { x: node.x, y: top, width: node.width, height: BOX_HEIGHT, rx: node.sync ? 13 : 4 }),
    svg("text", { x: node.x + node.width / 2, y: node.y + 4 }, node.label),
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
  const nodes = scene.nodes.map((node) => ({ ...node, label: labelOf(node) }));
  for (const node of nodes) node.width = Math.max([...node.label].length * CHARACTER_WIDTH + 16, 36);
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
  const width = Math.max(...nodes.map((node) => node.x + node.width)) + (scene.missing ? 100 : 24);

  const head = (style) => svg("marker", {
    id: `head-${style}`, class: style, viewBox: "0 0 8 8", refX: 7, refY: 4, orient: "auto",
    markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse",
  }, svg("polygon", { points: "0,0 8,4 0,8" }));
  const picture = svg("svg", { width, height: rows.length * ROW_HEIGHT, role: "img", "aria-label": "timeline" },
    svg("defs", {}, head("wait"), head("issued"), head("missing")),
    rows.map(({ y, inLine }) => inLine && svg("line", { class: "queue", x1: 0, x2: "100%", y1: y, y2: y })),
    scene.unordered && drawRace(parties[0], parties.at(-1)),
    scene.arrows.map((arrow, i) => drawWait(arrow, i, scene.arrows, nodes)),
    scene.missing && drawArrow(nodes[scene.missing.from], nodes[scene.missing.to], "missing", "missing wait"),
    nodes.map(drawNode));

  const name = (row) => html("div", { style: `height:${ROW_HEIGHT}px`, title: row.name }, html("span", {}, row.name));
  return section("Timeline",
    html("div", { class: "timeline" },
      html("div", { class: "names" }, rows.map(name)),
      html("div", { class: "scroll", tabindex: 0 }, picture)),
    legend([
      scene.unordered && ["race", "unordered: either may run first"],
      scene.missing && ["missing", "the wait to add"],
      picture.querySelector("g.wait") && ["wait", "a wait that is there"],
      picture.querySelector("g.issued") && ["issued", "issued after"],
      scene.lastCommon !== undefined && ["common", "the last op that both follow"],
    ]));
}
