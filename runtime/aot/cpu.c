#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include "runtime/aot/session.h"

#if defined(__x86_64__)

/// Under a hypervisor CPUID takes microseconds, so the last answer serves all the features that share it.
typedef struct Cpu {
  int64_t leaf;
  int64_t subleaf;
  unsigned words[4];
  unsigned saved_state;
} Cpu;

static void ask_cpu(Cpu* cpu, int64_t leaf, int64_t subleaf) {
  if (cpu->leaf == leaf && cpu->subleaf == subleaf) return;
  *cpu = (Cpu){.leaf = leaf, .subleaf = subleaf, .saved_state = cpu->saved_state};
  __get_cpuid_count(leaf, subleaf, &cpu->words[0], &cpu->words[1], &cpu->words[2], &cpu->words[3]);
}

static Cpu this_cpu(void) {
  Cpu cpu = {0};
  ask_cpu(&cpu, 1, 0);
  if (cpu.words[2] & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(cpu.saved_state) : "c"(0) : "edx");
  return cpu;
}

static bool has_feature(Cpu* cpu, const struct AotFeature* feature) {
  ask_cpu(cpu, feature->leaf, feature->subleaf);
  return (cpu->words[feature->word] >> feature->bit & 1) != 0 &&
         (cpu->saved_state & feature->saved_state) == feature->saved_state;
}

#else

typedef unsigned long Cpu;

static Cpu this_cpu(void) { return getauxval(AT_HWCAP); }

static bool has_feature(const Cpu* cpu, const struct AotFeature* feature) { return (*cpu >> feature->bit & 1) != 0; }

#endif

HaganeStatus hagane_check_cpu(const HaganeModel* model) {
  const struct AotFeature* const features = part_at(model, model->description->features.offset);
  Cpu cpu = this_cpu();
  for (int64_t i = 0; i < model->description->features.count; ++i) {
    if (has_feature(&cpu, &features[i])) continue;
    return hagane_fail(HAGANE_UNSUPPORTED_CPU, "this CPU lacks %s: export the model again with an older --cpu",
                       (const char*)part_at(model, features[i].name));
  }
  return HAGANE_OK;
}
