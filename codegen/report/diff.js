// The difference that a pass has made. Every pass numbers its values afresh, so lines are matched without the numbers.

const MOST_CANDIDATES = 256;
const CONTEXT_LINES = 2;

/** The first position in a sorted list whose item is not less than `value`. */
function lowerBound(list, value) {
  let low = 0;
  for (let high = list.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (list[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * A longest common subsequence, as pairs of positions, after Hunt and Szymanski. A line that repeats very often is
 * tried only near its own place, which bounds the time.
 */
function commonLines(before, after) {
  const places = new Map();
  after.forEach((line, j) => (places.get(line) ?? places.set(line, []).get(line)).push(j));
  const ends = []; // ends[k]: the least position in `after` at which k + 1 matches can end
  const chains = [];
  before.forEach((line, i) => {
    const all = places.get(line) ?? [];
    const middle = lowerBound(all, (i * after.length) / before.length);
    const first = Math.max(0, Math.min(middle - MOST_CANDIDATES / 2, all.length - MOST_CANDIDATES));
    for (const j of all.slice(first, first + MOST_CANDIDATES).reverse()) {
      const k = lowerBound(ends, j);
      if (ends[k] === j) continue;
      ends[k] = j;
      chains[k] = { i, j, earlier: chains[k - 1] };
    }
  });
  const pairs = [];
  for (let link = chains.at(-1); link; link = link.earlier) pairs.push([link.i, link.j]);
  return pairs.reverse();
}

/** Lines as [class, text], where runs of unchanged ones are cut short. */
function diff(oldText, newText) {
  const [before, after] = [oldText, newText].map((text) => text.split("\n").filter((it) => it && it[0] !== "#"));
  const unnumbered = (lines) => lines.map((line) => line.replace(/%\d+/g, "%"));
  const all = [];
  let [i, j] = [0, 0];
  for (const [nextI, nextJ] of [...commonLines(unnumbered(before), unnumbered(after)), [before.length, after.length]]) {
    while (i < nextI) all.push(["removed", "- " + before[i++]]);
    while (j < nextJ) all.push(["added", "+ " + after[j++]]);
    if (j < after.length) all.push(["", "  " + after[j]]);
    [i, j] = [i + 1, j + 1];
  }
  const shown = [];
  let hidden = 0;
  const endRun = () => {
    if (hidden > 0) shown.push(["faint", `  ... ${hidden} unchanged`]);
    hidden = 0;
  };
  all.forEach((line, at) => {
    if (all.slice(Math.max(at - CONTEXT_LINES, 0), at + CONTEXT_LINES + 1).some(([change]) => change)) {
      endRun();
      shown.push(line);
    } else {
      ++hidden;
    }
  });
  endRun();
  return shown;
}
