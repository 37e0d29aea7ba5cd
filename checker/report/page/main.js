// Lays out the page: the verdict, the list of findings, and the one that the address names.

const report = JSON.parse(document.getElementById("data").textContent);
const everything = [...report.findings, ...report.accepted];
const MAX_LISTED = 300;
const MAX_FOLLOWERS = 2;
const LEAST_ZOOM = 0.7;
everything.forEach((finding, i) => (finding.rank = finding.leader ? everything[i - 1].rank + 1 : 0));
const list = html("nav", { "aria-label": "findings" });
const detail = html("article", {});
let matching = everything;
let chosen;

function badge(finding) {
  const accepted = { suppression: "suppressed", baseline: "in baseline" }[finding.acceptedBy];
  return html("span", { class: `badge ${accepted ? "" : finding.severity}` }, accepted ?? finding.severity);
}

function namesOf(finding) {
  return finding.ops.map(({ name }) => name).slice(0, 3).join("  ·  ");
}

// Of a cause's other findings, the list has a few, unless one of them is chosen or a filter is set.
function listed() {
  if (matching.length < everything.length) return matching;
  return matching.filter(({ leader, rank }) => !leader || leader === chosen?.leader || rank <= MAX_FOLLOWERS);
}

function showList() {
  const items = [];
  const all = listed();
  const start = Math.max(all.indexOf(chosen) - MAX_LISTED + 1, 0);
  const shown = all.slice(start, start + MAX_LISTED);
  shown.forEach((finding, i) => {
    const leads = finding.leader && finding.leader === shown[i - 1]?.fingerprint;
    const follows = leads || (finding.leader && finding.leader === shown[i - 1]?.leader);
    if (leads) {
      items.push(html("p", {}, finding.fixes.length > 0 ? "The same fix also removes" : "With the same cause"));
    }
    items.push(html("a", {
      href: `#${finding.fingerprint}`, class: follows ? "follows" : "", "aria-current": finding === chosen,
    }, html("span", {}, badge(finding), " ", prose(finding.headline)), html("small", {}, namesOf(finding)),
      finding.distinction && html("small", {}, finding.distinction.replaceAll("`", ""))));
    const rest = finding.rank === MAX_FOLLOWERS && matching.filter(
      (other) => other.leader === finding.leader && other.rank > MAX_FOLLOWERS);
    if (rest?.length > 0 && !all.includes(rest[0])) {
      items.push(html("a", { href: `#${rest[0].fingerprint}`, class: "follows faint" }, `and ${commas(rest.length)} more`));
    }
  });
  const unlisted = all.length - shown.length;
  if (unlisted > 0) items.push(html("p", {}, `${commas(unlisted)} more; filter to see them`));
  if (matching.length === 0) items.push(html("p", {}, "No finding matches"));
  list.replaceChildren(...items);
}

function filter({ target }) {
  const words = target.value.toLowerCase().split(/\s+/);
  matching = everything.filter((finding) => {
    finding.text ??= [
      badge(finding).textContent, finding.headline, finding.fingerprint,
      ...finding.ops.flatMap((op) => [op.name, op.location, op.place]),
    ].join(" ").toLowerCase();
    return words.every((word) => finding.text.includes(word));
  });
  showList();
}

function opBlock(op, i, ops) {
  const lines = (texts) => texts.map((text) => html("div", {}, text));
  const isFolded = op.stack && op.stack.length > op.callers.length;
  return html("div", { class: "op" },
    html("span", { class: `role ${ops.length <= 2 ? `side${i}` : ""}` }, op.role),
    html("div", {},
      html("b", { class: "mono" }, op.name), " ",
      html("span", { class: "faint" }, [op.place, op.phase].filter(Boolean).join(", ")),
      html("div", { class: "stack mono" },
        op.location && html("div", {}, `at ${op.location}`),
        isFolded && html("details", {}, html("summary", {}, "every frame"), lines(op.stack)),
        html("div", { class: "callers" }, lines(op.callers ?? [])))));
}

function callout(style, label, texts) {
  return texts.length > 0 &&
    html("div", { class: `callout ${style}` }, html("b", {}, label),
      html("div", {}, texts.map((text) => html("p", {}, prose(text)))));
}

// Plans that agree are drawn once, and all to one scale. `marked` has the layers to point out.
function drawPlans(marked) {
  const layers = report.plans.reduce(
    (most, plan) => plan.stages.reduce((n, { end }) => Math.max(n, end), Math.max(most, plan.layers)), 1);
  const alike = new Map();
  for (const plan of report.plans) {
    const key = JSON.stringify([plan.layers, plan.stages]);
    if (!alike.has(key)) alike.set(key, { ...plan, sources: [] });
    alike.get(key).sources.push(plan.source);
  }
  const span = (begin, end) => `left:${(begin / layers) * 100}%;width:${((end - begin) / layers) * 100}%`;
  const stage = ({ owner, begin, end }) => [
    html("span", {}, owner),
    html("div", { class: "layers", style: layers <= 128 ? `--layer:${100 / layers}%` : "" },
      begin < end && html("i", { style: span(begin, end) }),
      marked.filter((n) => begin <= n && n < end).map((n) => html("i", { class: "marked", style: span(n, n + 1) }))),
    html("span", {}, begin >= end ? "no layers" : end - begin === 1 ? `${begin}` : `${begin}–${end - 1}`),
  ];
  return section("Layer split",
    [...alike.values()].map((plan) => [
      html("p", { class: "caption" },
        prose(`${count(plan.layers, "layer")}, as split by ${plan.sources.join(" and ")}.`)),
      html("div", { class: "plan" }, plan.stages.map(stage)),
    ]),
    marked.length > 0 && legend([["marked", `this finding: layer ${[...new Set(marked)].join(" and ")}`]]));
}

function describe(finding) {
  const scene = finding.scene;
  return [
    html("h2", {}, badge(finding), " ", prose(finding.headline)),
    finding.ops.map(opBlock),
    finding.facts.length > 0 && html("ul", {}, finding.facts.map((fact) => html("li", {}, prose(fact)))),
    callout("good", "Fix", finding.fixes.map((fix) => report.fixes[fix])
      .map((fix) => fix.text + (fix.count > 1 ? ` (and likewise each time: ${commas(fix.count)} in all)` : "") +
        (fix.where && `. It belongs ${fix.where}.`))),
    callout("", "Hint", finding.advice ? [finding.advice] : []),
    callout("", "Suppressed", finding.reason ? [`because ${finding.reason}`] : []),
    scene?.nodes.length > 1 && drawTimeline(scene),
    scene?.regions.length > 0 && drawMemory(finding),
    !scene && html("p", { class: "caption" }, "Only the first findings of a report have pictures."),
  ];
}

function aboutTheJob() {
  const mono = (text) => html("span", { class: "mono" }, text);
  const hits = (rule) =>
    html("span", { class: `badge ${rule.hits ? "" : "warning"}` }, rule.hits ? count(rule.hits, "finding") : "unused");
  return [
    report.waits.length > 0 && section("Left waiting",
      table(report.waits.map((wait) =>
        [wait.place, mono(wait.name), mono(wait.location), prose(`waits for ${wait.waitsFor}`)]))),
    report.plans.length > 0 && drawPlans((chosen?.ops ?? []).map((op) => op.layer).filter((n) => n !== undefined)),
    report.suppressions.length > 0 && section("Suppressions",
      table(report.suppressions.map((rule) => [hits(rule), mono(rule.source), mono(rule.rule), rule.reason]))),
    report.unusedBaseline.length > 0 && section("In the baseline, but not found",
      table(report.unusedBaseline.map((line) => [mono(line)]))),
  ];
}

function showChosen() {
  const nothing = report.verdict === "clean" ? "Nothing was found." : "Nothing was found, but not all was checked.";
  detail.replaceChildren();
  fill(detail, {}, [
    chosen ? describe(chosen) : html("h2", {}, nothing),
    aboutTheJob(),
    chosen && html("footer", {}, "Fingerprint ", html("code", {}, chosen.fingerprint),
      everything.length > 1 && ". Keys j and k step through the findings."),
  ]);
  showList();
  const current = list.querySelector("[aria-current=true]");
  if (current) {
    const least = current.offsetTop + current.offsetHeight - list.clientHeight;
    list.scrollTop = Math.max(Math.min(list.scrollTop, current.offsetTop), least);
  }
  const party = [...detail.querySelectorAll(".party rect")].at(-1);
  const pane = party?.closest(".scroll");
  if (!pane) return;
  // Shrunk to fit while it can still be read, and beyond that scrolled to the two ops.
  const whole = pane.parentElement;
  const hidden = pane.scrollWidth - pane.clientWidth;
  if (hidden > 0) whole.style.zoom = Math.max(whole.clientWidth / (whole.clientWidth + hidden + 8), LEAST_ZOOM);
  pane.scrollLeft += party.getBoundingClientRect().right + 120 - pane.getBoundingClientRect().right;
}

function choose() {
  chosen = everything.find(({ fingerprint }) => `#${fingerprint}` === location.hash) ?? everything[0];
  showChosen();
}

function step(event) {
  const by = { j: 1, k: -1 }[event.key];
  const next = by && matching[matching.indexOf(chosen) + by];
  if (next && event.target.tagName !== "INPUT" && !event.ctrlKey && !event.metaKey) location.hash = next.fingerprint;
}

document.getElementById("plain").replaceWith(html("div", { id: "page" },
  html("header", {},
    html("span", { class: `verdict ${report.verdict}` }, report.verdict),
    html("h1", {}, "racecheck ", html("span", { class: "mono" }, report.title)),
    html("p", {}, report.conclusion)),
  callout("warn", "Not checked", report.notChecked),
  callout("", "Note", report.notes),
  html("main", {},
    everything.length > 1 && html("aside", {},
      html("input", {
        type: "search", placeholder: `Filter ${count(everything.length, "finding")}`,
        "aria-label": "filter", input: filter,
      }),
      list),
    detail)));
addEventListener("hashchange", choose);
addEventListener("keydown", step);
choose();
