// The page. What it shows is in the address after the #, so the browser's history and links work.

const PAGE_LINES = 1500;

const data = JSON.parse(document.getElementById("data").textContent);
const programs = readPrograms(data.stages);
const passes = readPasses(data.stages);
const [left, right, search, chooser] = ["left", "right", "search", "programs"].map((id) => document.getElementById(id));

const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (changes) => "#" + new URLSearchParams({ ...state(), ...changes });
const go = (changes) => (location.hash = address(changes));
const link = (changes, text, isChosen) => html("a", { href: address(changes), class: isChosen ? "chosen" : "" }, text);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const rate = (amount, seconds) => (amount > 0 && seconds > 0 ? amount / seconds / 1e9 : 0);
const figure = (value) => (value ? value.toFixed(value < 100 ? 1 : 0) : "");

/** Lines as [class, text]. Long texts come a page at a time. */
function listing(lines) {
  const text = html("pre");
  const addPage = () => {
    const shown = text.childElementCount;
    for (const [kind, line] of lines.slice(shown, shown + PAGE_LINES)) text.append(html("div", { class: kind }, line || " "));
    more.textContent = `Show more (${lines.length - text.childElementCount} lines are left)`;
    more.hidden = text.childElementCount === lines.length;
  };
  const more = html("button", { click: addPage });
  addPage();
  return [text, html("p", {}, more)];
}
const plainLines = (text) => text.trimEnd().split("\n").map((line) => [/^\s*(#|;|\/\/)/.test(line) ? "faint" : "", line]);

/** Columns are [title, value, text], and only numbers have a `text`. A click on a title sorts by that column. */
function sortableTable(items, columns, attributesOf, firstSort) {
  const cell = (item, [, value, text]) => html("td", { class: text ? "number" : "" }, text ? text(value(item)) : value(item));
  const rows = items.map((item) => [item, html("tr", attributesOf(item), columns.map((column) => cell(item, column)))]);
  const body = html("tbody", {}, rows.map(([, row]) => row));
  let [sortedBy, sign] = [undefined, 1];
  const sort = (column) => {
    const [, value, text] = column;
    sign = sortedBy === column ? -sign : text && column !== columns[0] ? -1 : 1;
    sortedBy = column;
    rows.sort(([a], [b]) => sign * (text ? value(a) - value(b) : value(a).localeCompare(value(b))));
    for (const [, row] of rows) body.append(row);
  };
  if (firstSort) sort(columns[firstSort]);
  const titles = columns.map((column) => html("th", { class: column[2] ? "number" : "", click: () => sort(column) }, column[0]));
  return html("table", {}, html("thead", {}, html("tr", {}, titles)), body);
}

function kernelTable(program) {
  const columns = [
    ["Kernel", (it) => it.number, String],
    ["Ops", (it) => it.name.replaceAll("+", " + ")],
    ["Time", (it) => it.seconds ?? 0, duration],
    ["%", (it) => (100 * it.seconds) / program.seconds || 0, figure],
    ["GFLOP/s", (it) => rate(it.operations, it.seconds), figure],
    ["GB/s", (it) => rate(it.bytes, it.seconds), figure],
    ["Source", (it) => it.source],
  ];
  const attributesOf = ({ number }) => ({ "data-kernel": number, click: () => go({ kernel: number }) });
  return sortableTable(program.kernels, columns, attributesOf, 2);
}

function passTable() {
  const columns = [
    ["", (it) => passes.indexOf(it) + 1, String],
    ["Stage", (it) => it.name],
    ["Nodes", (it) => it.nodes ?? 0, (nodes) => String(nodes || "")],
    ["Time", (it) => parseFloat(it.time) / 1e3 || 0, duration],
  ];
  const attributesOf = (it) => ({ "data-pass": passes.indexOf(it), click: () => go({ pass: passes.indexOf(it) }) });
  return sortableTable(passes, columns, attributesOf);
}

function describeTime(kernel, program) {
  const [first, last] = kernel.inBand ?? [];
  const band = kernel.inBand ? `Kernels ${first} to ${last} run as a band, whose time stands at the last. ` : "";
  if (program.seconds === undefined) return band + "It has no times, since the program has not been called outside a profile.";
  if (!kernel.seconds) return band;
  const rates = [[kernel.operations, "GFLOP/s"], [kernel.bytes, "GB/s"]]
    .filter(([amount]) => amount > 0)
    .map(([amount, unit]) => `, ${figure(rate(amount, kernel.seconds))} ${unit}`);
  return `${band}${duration(kernel.seconds)}, ${((100 * kernel.seconds) / program.seconds).toFixed(1)}% of a call${rates.join("")}`;
}

function sourceTable(kernel) {
  const lines = new Map();
  for (const { name, place, line } of kernel.ops.filter((op) => op.place))
    (lines.get(place) ?? lines.set(place, { line, names: new Set() }).get(place)).names.add(name);
  const rows = [...lines].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true })).map(([place, { line, names }]) =>
    html("tr", {}, html("td", { class: "faint" }, place), html("td", {}, html("code", {}, line || [...names].join(", ")))));
  return html("table", {}, rows);
}

function kernelDetails(kernel, program, wanted) {
  const neighbours = (title, near, far) => {
    const numbers = new Set(program.edges.filter((edge) => edge[near] === kernel.number).map((edge) => edge[far]));
    return numbers.size ? [title, ...[...numbers].flatMap((number) => [" ", link({ kernel: number }, String(number))]), ". "] : [];
  };
  const partOf = (name) => program.listings[name]?.parts[kernel.number];
  const names = Object.keys(LISTINGS).filter((name) => name !== "schedules" && partOf(name));
  const shown = names.includes(wanted) ? wanted : names[0];
  const schedule = partOf("schedules")?.replace(/^.*\n/gm, (line) => (line.startsWith("# ====") ? "" : line)).trim();
  return [
    html("h2", {}, `Kernel ${kernel.number}: ${kernel.name.replaceAll("+", " + ")}`),
    html("p", {}, describeTime(kernel, program)),
    html("p", { class: "faint" }, kernel.domain + ". ", neighbours("Reads from", "to", "from"), neighbours("Read by", "from", "to")),
    html("h3", {}, "Source"),
    sourceTable(kernel),
    schedule ? [html("h3", {}, LISTINGS.schedules), html("pre", { class: "wrapped" }, schedule)] : [],
    html("nav", {}, names.map((name) => link({ code: name }, LISTINGS[name], name === shown))),
    listing(plainLines(partOf(shown) ?? "")),
  ];
}

function passDetails(pass, wantsWhole) {
  if (!pass.base) return [html("h2", {}, pass.name), listing(plainLines(pass.text))];
  return [
    html("h2", {}, pass.name),
    html("p", {}, `From ${counted(pass.base.nodes, "node")} to ${pass.nodes} in ${pass.time}`),
    html("nav", {}, link({ whole: "" }, "Difference", !wantsWhole), link({ whole: 1 }, "Whole graph", wantsWhole)),
    listing(wantsWhole ? plainLines(pass.text) : (pass.difference ??= diff(pass.base.text, pass.text))),
  ];
}

function matches(kernel) {
  const text = search.value.toLowerCase();
  return kernel.ops.some((op) => `${op.name} ${op.place} ${op.line}`.toLowerCase().includes(text)) || !text;
}

function current() {
  const { view = "graph", program: number, kernel } = state();
  const program = programs[number] ?? programs[0];
  const dearest = program.kernels.reduce((best, it) => (it.seconds > best.seconds ? it : best), program.kernels[0]);
  return { view, program, kernel: program.kernels[kernel] ?? dearest };
}

function markMatches() {
  const { program } = current();
  for (const element of left.querySelectorAll("[data-kernel]"))
    element.classList.toggle("unmatched", !matches(program.kernels[element.dataset.kernel]));
}

function markChosen(selector) {
  for (const element of left.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of left.querySelectorAll(selector)) element.classList.add("chosen");
  const chosen = left.querySelector(".chosen:not(.edge)");
  const [place, frame] = [chosen?.getBoundingClientRect(), left.getBoundingClientRect()];
  if (chosen && (place.bottom > frame.bottom || place.top < frame.top)) chosen.scrollIntoView({ block: "center" });
}

function show() {
  const { view, program, kernel } = current();
  const tabs = { graph: "Graph", kernels: "Kernels", passes: "Passes" };
  document.querySelector("header nav").replaceChildren(...Object.keys(tabs).map((it) => link({ view: it }, tabs[it], it === view)));
  document.querySelector("main").className = view;
  chooser.value = programs.indexOf(program);
  const time = program.seconds ? `, ${duration(program.seconds)}${program.sizes}` : "";
  document.getElementById("summary").textContent = `${counted(program.kernels.length, "kernel")}, arena of ${program.arena} bytes${time}`;

  let overview;
  if (view === "passes") overview = passes.table ??= passTable();
  else if (view === "kernels") overview = program.table ??= kernelTable(program);
  else overview = program.drawing ??= drawProgram(program, (number) => go({ kernel: number }));
  if (left.firstChild !== overview) left.replaceChildren(overview);
  markMatches();

  let details = [];
  if (view === "passes") {
    const pass = passes[state().pass] ?? passes.find((it) => it.base) ?? passes[0];
    markChosen(`[data-pass="${passes.indexOf(pass)}"]`);
    details = passDetails(pass, Boolean(state().whole));
  } else if (kernel) {
    markChosen(["kernel", "from", "to"].map((role) => `[data-${role}="${kernel.number}"]`).join());
    details = kernelDetails(kernel, program, state().code);
  }
  right.replaceChildren(...details.flat());
}

document.title = document.querySelector("h1").textContent = data.title;
programs.forEach(({ kernels, outer }, number) => {
  const isBackward = kernels.filter((it) => it.name.includes("_backward")).length > kernels.length / 2;
  let role = isBackward && number > 0 ? " (backward)" : "";
  if (outer) role = ` (called by ${programs.indexOf(outer) + 1})`;
  chooser.append(html("option", { value: number }, `Program ${number + 1}${role}`));
});
chooser.hidden = programs.length < 2;
chooser.addEventListener("change", () => go({ program: chooser.value, kernel: "" }));
search.addEventListener("input", markMatches);
search.addEventListener("keydown", ({ key }) => {
  const { program, kernel } = current();
  const found = key === "Enter" ? program.kernels.filter(matches) : [];
  if (found.length > 0) go({ kernel: (found.find((it) => it.number > kernel.number) ?? found[0]).number });
});
addEventListener("hashchange", show);
show();
