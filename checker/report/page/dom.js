// Makes elements. A string always becomes a text node, so no name from a trace is ever markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// A report's sentence, with what it has in backquotes set as code.
function prose(text) {
  return text.split(/`([^`]*)`/).map((part, i) => (i % 2 ? html("code", {}, part) : part));
}

function commas(number) {
  return number.toLocaleString("en-US");
}

function count(number, noun) {
  return `${commas(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function section(title, ...children) {
  return html("section", {}, html("h3", {}, title), children);
}

function table(rows) {
  const row = (cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)));
  return html("div", { class: "scroll" }, html("table", {}, rows.map(row)));
}

// Pairs of a swatch's class and its meaning. Empty entries are left out.
function legend(entries) {
  const item = ([style, text]) => html("span", {}, html("i", { class: style }), text);
  return html("p", { class: "legend" }, entries.filter(Boolean).map(item));
}
