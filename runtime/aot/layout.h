// What the compiler and the C runtime agree on: the description of a program in an object, and the file of weights.
// A description is one block without addresses. Its parts refer to each other by their offsets in it.
#pragma once

#include <stdint.h>
#include <string.h>

#define HAGANE_AOT_VERSION 1
#define HAGANE_WEIGHTS_MAGIC "\x89HGWGHT\n"
/// The checksum is a sum over pieces of this many bytes, so that threads can share the work.
#define HAGANE_WEIGHTS_PIECE (1 << 20)

/// Items that follow each other.
struct AotList {
  int64_t offset;
  int64_t count;
};

enum AotTermKind { kAotConstant, kAotSymbol, kAotAdd, kAotMultiply, kAotFloorDivide, kAotModulo, kAotMin, kAotMax };

/// A size, as in ir/expr.h. `left` is the value of a constant, the number of a symbol, or else an operand.
struct AotTerm {
  int64_t kind;
  int64_t left;
  int64_t right;
};

enum AotRelation { kAotEqual, kAotNotEqual, kAotLessOrEqual };

struct AotConstraint {
  int64_t left;
  int64_t relation;
  int64_t right;
  int64_t text;
};

// From here to AotProgram, runtime/step.h says what each thing means.

enum AotSpace { kAotInput, kAotOutput, kAotArena, kAotScratch };

struct AotBuffer {
  int64_t space;
  int64_t index;
};

struct AotCheck {
  int64_t id;
  int64_t is_division;
  int64_t op;     // "gather: "
  int64_t place;  // " (model.py:4)"
};

struct AotBandPart {
  int64_t kernel;
  int64_t tasks;
  int64_t first_buffer;
};

struct AotBand {
  struct AotList parts;
  int64_t first_symbol;
  int64_t symbol_bytes;
  int64_t blocks;
  int64_t strands;
  int64_t shared_bytes;
};

struct AotMember {
  int64_t first_task;
  int64_t first_buffer;
  struct AotList symbols;
};

/// A branch or a loop. The values of its regions' symbols are kept in its step's scratch.
struct AotInvocation {
  int64_t is_loop;
  int64_t operands;
  struct AotList sizes;
  int64_t regions[2];
};

struct AotStep {
  int64_t kernel;
  int64_t tasks;
  int64_t scratch_bytes;
  int64_t after;
  struct AotList buffers;
  struct AotList checks;
  struct AotList members;  // of a bundle
  int64_t band;            // or 0
  int64_t invocation;      // or 0
};

struct AotProgram {
  int64_t number;
  struct AotList symbol_names;
  struct AotList constraints;
  struct AotList steps;
  struct AotList arena_offsets;
  int64_t arena_bytes;
};

/// On x86-64, a bit of what CPUID gives, and the registers that the system has to save. On Arm, a bit of AT_HWCAP.
struct AotFeature {
  int64_t name;
  int64_t leaf;
  int64_t subleaf;
  int64_t word;  // eax, ebx, ecx or edx
  int64_t bit;
  int64_t saved_state;
};

/// The first 64 bytes of the file.
struct AotWeightsHeader {
  char magic[8];
  int64_t version;
  int64_t bytes;      // of the whole file
  uint64_t checksum;  // of all that follows the header
  int64_t unused[4];
};

/// It stands at offset 0.
struct AotDescription {
  int64_t version;
  struct AotList features;
  struct AotWeightsHeader weights;
  struct AotList weight_offsets;
  int64_t writes_weights;
  int64_t arguments;
  struct AotList output_shapes;  // each a list of sizes
  struct AotList counts;         // of the elements of each argument, and then of each output
  int64_t programs;
  int64_t main;
};

/// `bytes` is a multiple of 64. Each step can be undone, so a change to one word always shows.
static inline uint64_t hagane_checksum_piece(const char* piece, int64_t bytes, int64_t number) {
  const uint64_t odd = 0x9e3779b97f4a7c15;
  uint64_t lanes[4] = {1, 2, 3, 4};
  for (int64_t done = 0; done < bytes; done += 32) {
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; ++lane) {
      uint64_t word = 0;
      memcpy(&word, piece + done + 8 * lane, sizeof(word));
      const uint64_t product = (lanes[lane] ^ word) * odd;
      lanes[lane] = product << 32 | product >> 32;
    }
  }
  uint64_t sum = (uint64_t)number;
  // NOLINTNEXTLINE(modernize-loop-convert): this is C too.
  for (int lane = 0; lane < 4; ++lane) sum = (sum ^ sum >> 32 ^ lanes[lane]) * odd;
  return sum;
}
