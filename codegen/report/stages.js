// From the stages that a compile has recorded to its programs and its passes.

const LISTINGS = {
  kernels: "Kernel", schedules: "Schedule", loops: "Loop IR",
  llvm: "LLVM IR", assembly: "Assembly", cuda: "CUDA C", ptx: "PTX",
};

/** Each kernel's part of a listing, by its number. Kernels that share their code share a part. */
function splitListing(name, text) {
  const heading = name === "kernels" ? /^kernel (\d+), after.*$/gm : /^(?:#|;|\/\/) ==== kernel ([\d, ]*\d).*$/gm;
  const headings = [...text.matchAll(heading)];
  const parts = [];
  headings.forEach((match, i) => {
    const part = text.slice(match.index, headings[i + 1]?.index);
    for (const number of match[1].split(", ")) parts[number] = (parts[number] ?? "") + part;
  });
  return parts;
}

/** Gives each kernel the edges from the kernels whose results it loads. */
function connect(program) {
  const writers = new Map();
  program.edges = [];
  program.kernels.forEach((kernel, to) => {
    const seen = new Set();
    kernel.ops.forEach((op, user) => {
      op.inputs = [];
      for (const value of op.loads) {
        const [from, maker] = writers.get(value) ?? [];
        const key = [from, maker, user].join();
        if (from === undefined) {
          if (program.values[value]?.input !== undefined) op.inputs.push(program.values[value].input);
        } else if (!seen.has(key)) {
          seen.add(key);
          program.edges.push({ from, maker, to, user });
        }
      }
    });
    kernel.ops.forEach((op, maker) => op.stores.forEach((value) => writers.set(value, [to, maker])));
  });
}

function finishProgram(program) {
  const { listings } = program;
  program.arena = listings.kernels.header.match(/, (.*) bytes of arena/)?.[1];
  program.kernels.forEach((kernel, number) => {
    kernel.number = number;
    kernel.domain = listings.kernels.parts[number]?.match(/^(\w+.*) \{$/m)?.[1] ?? "";
    kernel.kind = kernel.domain.split(/[ ,]/)[0];
    for (let i = 0; i < kernel.band; ++i) program.kernels[number + i].inBand = [number, number + kernel.band - 1];
  });
  connect(program);
}

function addTimes(program, { kernels, sizes }) {
  kernels.forEach((times, number) => Object.assign(program.kernels[number], times));
  program.seconds = kernels.reduce((sum, it) => sum + it.seconds, 0);
  program.sizes = sizes;
}

/**
 * A program's listings come first, then all the stages of its branches and loops, then the program itself, and at
 * some later point its times.
 */
function readPrograms(stages) {
  const programs = [];
  const unfinished = [];
  const byNumber = new Map();
  for (const { name, extension, text } of stages) {
    const [word, number] = name.split(" ");
    if (name === "kernels") {
      programs.push({ listings: {}, outer: unfinished.at(-1) });
      unfinished.push(programs.at(-1));
    }
    if (Object.hasOwn(LISTINGS, name)) {
      unfinished.at(-1).listings[name] = { header: text.slice(0, text.indexOf("\n")), parts: splitListing(name, text) };
    } else if (extension === "json" && word === "program") {
      byNumber.set(number, Object.assign(unfinished.pop(), JSON.parse(text)));
      finishProgram(byNumber.get(number));
    } else if (extension === "json") {
      addTimes(byNumber.get(number), JSON.parse(text));
    }
  }
  return programs.filter((program) => program.kernels);
}

/** A pass names how many nodes it began with, which tells the graph that it began from. */
function readPasses(stages) {
  const passes = [];
  for (const { name, extension, text } of stages) {
    if (extension === "json" || Object.hasOwn(LISTINGS, name)) continue;
    const pass = { name, text };
    const [, before, , time] = text.match(/^# .*: (\d+) nodes to (\d+) in (.*)/) ?? [];
    if (extension === "hir") pass.nodes = text.match(/^(%|input )/gm)?.length ?? 0;
    if (before !== undefined) {
      pass.time = time;
      pass.base = passes.findLast((it) => it.nodes === Number(before)) ?? passes.findLast((it) => "nodes" in it);
    }
    passes.push(pass);
  }
  return passes;
}
