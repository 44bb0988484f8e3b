// Draws a program from top to bottom in the order of its launches: a box for each kernel, around the ops fused in it.

const LETTER = 7.25; // the width of one, in pixels
const PAD = 10;
const OP_HEIGHT = 20;
const OP_PITCH = 32;
const GAP = 30;
const LANE = 7;
const WIDEST_ROW = 620;
const WIDEST_OPS = 400;
const LONGEST_EDGE = 10; // in rows; longer ones show only when one of their kernels is chosen

/** An element whose children are nodes or strings. Nothing here is ever parsed as markup. */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function duration(seconds) {
  if (!seconds) return "";
  const [scale, unit] = seconds < 1e-3 ? [1e6, "µs"] : seconds < 1 ? [1e3, "ms"] : [1, "s"];
  return `${(seconds * scale).toFixed(seconds * scale < 100 ? 1 : 0)} ${unit}`;
}

const shortened = (text, letters) => (text.length > letters ? text.slice(0, letters - 1) + "…" : text);
const firstOf = (list, count) => list.slice(0, count).join(", ") + (list.length > count ? `, +${list.length - count}` : "");
const rowWidth = (items, gap) => items.reduce((sum, it) => sum + it.width + gap, -gap);

/** Puts a row's items side by side around x = 0. */
function centre(items, gap) {
  let left = -rowWidth(items, gap) / 2;
  for (const item of items) {
    item.x = left + item.width / 2;
    left += item.width + gap;
  }
}

/** Puts an item into the first row from `least` on that has room. */
function addToRows(rows, item, least, widest) {
  for (item.row = least; rows[item.row] && rowWidth([...rows[item.row], item], PAD) > widest; ) ++item.row;
  (rows[item.row] ??= []).push(item);
}

function layOutKernel(kernel, values) {
  const rows = [];
  const pills = [];
  const place = (number) => {
    if (pills[number]) return pills[number];
    const op = kernel.ops[number];
    const least = Math.max(-1, ...op.operands.map((operand) => place(operand).row)) + 1;
    const [label, note] = [shortened(op.name, 32), shortened(firstOf(op.inputs, 2), 24)];
    pills[number] = { op, label, note, width: (label.length + (note ? note.length + 1 : 0)) * LETTER + 2 * PAD };
    addToRows(rows, pills[number], least, WIDEST_OPS);
    return pills[number];
  };
  kernel.ops.forEach((_, number) => place(number));
  for (const row of rows) centre(row, PAD);
  for (const pill of pills) pill.y = 28 + pill.row * OP_PITCH;

  const stored = kernel.ops.flatMap((op) => op.stores).map((value) => values[value]);
  const named = ({ type, input, output }) => [output ?? input, type].filter(Boolean).join(": ");
  const title = `${kernel.number} ${kernel.kind}${kernel.members ? " × " + kernel.members : ""}`;
  const footer = shortened(firstOf(stored.map(named).filter(Boolean), 2), 48);
  const letters = Math.max(title.length + duration(kernel.seconds).length + 3, footer.length);
  const width = Math.max(letters * LETTER, ...rows.map((row) => rowWidth(row, PAD))) + 2 * PAD;
  return { kernel, pills, title, footer, width, height: rows.length * OP_PITCH + (footer ? 42 : 26) };
}

function drawKernel(box, dearest, choose) {
  const { kernel, pills, width, height } = box;
  const left = -width / 2;
  const parts = [
    svg("rect", { class: "box", x: left, width, height, rx: 8 }),
    svg("text", { x: left + PAD, y: 18, "font-weight": 600 }, box.title),
    svg("text", { x: -left - PAD, y: 18, "text-anchor": "end" }, duration(kernel.seconds)),
    svg("text", { class: "faint", y: height - 8, "text-anchor": "middle" }, box.footer),
  ];
  if (kernel.seconds)
    parts.push(svg("rect", { class: "heat", x: left + PAD, height: 3, width: ((width - 2 * PAD) * kernel.seconds) / dearest }));
  for (const pill of pills) {
    for (const from of pill.op.operands.map((operand) => pills[operand]))
      parts.push(svg("path", { class: "edge", d: curve(from.x, from.y + OP_HEIGHT, pill.x, pill.y, pill.row - from.row > 1) }));
  }
  for (const { op, label, note, x, y, width } of pills) {
    parts.push(svg("g", {},
      svg("title", {}, `${op.name} ${op.place}\n${op.line}`),
      svg("rect", { class: "op", x: x - width / 2, y, width, height: OP_HEIGHT, rx: OP_HEIGHT / 2 }),
      svg("text", { x, y: y + 14, "text-anchor": "middle" }, label, svg("tspan", { class: "faint" }, note && " " + note))));
  }
  const classes = `kernel ${kernel.kind}${kernel.inBand ? " banded" : ""}`;
  const attributes = { class: classes, "data-kernel": kernel.number, transform: `translate(${box.x} ${box.y})` };
  return svg("g", { ...attributes, click: () => choose(kernel.number) }, parts);
}

/** One that bows goes round the ops in its way. */
function curve(x1, y1, x2, y2, bows = false) {
  const [side, middle] = [bows ? 80 : 0, (y1 + y2) / 2];
  return `M${x1} ${y1} C${x1 + side} ${bows ? y1 : middle} ${x2 + side} ${bows ? y2 - 12 : middle} ${x2} ${y2}`;
}

/** An edge that passes rows goes down a lane to their right, which it shares with those that pass other rows. */
function drawEdges(edges, boxes, rows) {
  const lanes = new Map();
  const taken = rows.map((row) => rowWidth(row, GAP) / 2 + LANE);
  const laneFor = (from, to, isFar) => {
    const x = Math.max(...taken.slice(from.row + 1, to.row)) + LANE;
    if (!isFar) taken.fill(x, from.row + 1, to.row);
    return x;
  };
  const span = (edge) => boxes[edge.to].row - boxes[edge.from].row;
  const paths = [...edges].sort((a, b) => span(a) - span(b)).map((edge) => {
    const [from, to] = [boxes[edge.from], boxes[edge.to]];
    const [x1, y1] = [from.x + from.pills[edge.maker].x, from.y + from.height];
    // An op further down in its box is reached from the side, past those above it.
    const pill = to.pills[edge.user];
    const [x2, y2] = [to.x + (pill.row === 0 ? pill.x : (to.width - PAD) / 2), to.y + pill.y];
    const [below, above] = [rows[from.row + 1].top - GAP, to.y];
    const isFar = span(edge) > LONGEST_EDGE;
    let d = `M${x1} ${y1} V${below} `;
    if (span(edge) === 1) {
      d += `C${x1} ${below + GAP / 2} ${x2} ${above - GAP / 2} ${x2} ${above}`;
    } else {
      const key = [edge.from, edge.to].join();
      const lane = lanes.get(key) ?? lanes.set(key, laneFor(from, to, isFar)).get(key);
      d += `C${x1} ${below + GAP * 0.7} ${lane} ${below} ${lane} ${below + GAP} V${above - GAP} `;
      d += `C${lane} ${above} ${x2} ${above - GAP * 0.7} ${x2} ${above}`;
    }
    const middle = y2 + OP_HEIGHT / 2;
    d += pill.row === 0 ? ` V${y2}` : ` V${y2} Q${x2} ${middle} ${x2 - PAD / 2} ${middle} H${to.x + pill.x + pill.width / 2}`;
    return svg("path", { class: isFar ? "edge far" : "edge", "data-from": edge.from, "data-to": edge.to, d });
  });
  return { paths, right: taken.reduce((most, x) => Math.max(most, x), 0) + 2 * LANE };
}

function drawProgram(program, choose) {
  const boxes = program.kernels.map((kernel) => layOutKernel(kernel, program.values));
  const sources = boxes.map(() => []);
  for (const { from, to } of program.edges) sources[to].push(boxes[from]);
  const rows = [];
  boxes.forEach((box, number) => {
    const least = sources[number].reduce((row, source) => Math.max(row, source.row + 1), boxes[number - 1]?.row ?? 0);
    addToRows(rows, box, least, WIDEST_ROW);
  });
  let top = GAP / 2;
  for (const row of rows) {
    centre(row, GAP);
    row.top = top;
    for (const box of row) box.y = top;
    top += Math.max(...row.map((box) => box.height)) + GAP;
  }

  const dearest = program.kernels.reduce((most, it) => Math.max(most, it.seconds ?? 0), 0);
  const { paths, right } = drawEdges(program.edges, boxes, rows);
  const left = rows.reduce((most, row) => Math.max(most, rowWidth(row, GAP) / 2), 0) + PAD;
  const arrow = { id: "arrow", viewBox: "0 0 6 6", refX: 6, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto" };
  return svg("svg", { width: left + right, height: top, viewBox: `${-left} 0 ${left + right} ${top}` },
    svg("marker", { ...arrow, markerUnits: "userSpaceOnUse" }, svg("path", { class: "faint", d: "M0 0 L6 3 L0 6 Z" })),
    boxes.map((box) => drawKernel(box, dearest, choose)),
    paths);
}
