// Calls an object named `model` twice, on raw files in the current folder:
//
//   driver THREADS INPUTS SIZE... -- OUTPUT_RANK:ELEMENT_BYTES...
//
// It reads input0 and so on, writes output0 and so on, and prints the outputs' shapes. Each tensor ends at a page that
// cannot be touched. The exit code is the HaganeStatus.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "model.h"

enum { kMost = 32, kPage = 1 << 16, kBrokenTest = 100 };

static void check(HaganeStatus status) {
  if (status == HAGANE_OK) return;
  fprintf(stderr, "%s\n", hagane_last_error());
  exit(status);
}

static char* guarded(size_t bytes) {
  const size_t room = (bytes + kPage - 1) / kPage * kPage;
  char* const start = mmap(NULL, room + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + room, kPage, PROT_NONE) != 0) exit(kBrokenTest);
  return start + room - bytes;
}

static FILE* open_numbered(const char* kind, int number, const char* mode) {
  char name[32];
  snprintf(name, sizeof(name), "%s%d", kind, number);
  FILE* const file = fopen(name, mode);
  if (file == NULL) exit(kBrokenTest);
  return file;
}

static const void* read_input(int number) {
  FILE* const file = open_numbered("input", number, "rb");
  fseek(file, 0, SEEK_END);
  const size_t bytes = ftell(file);
  rewind(file);
  if (bytes == 0) return NULL;
  char* const data = guarded(bytes);
  if (fread(data, 1, bytes, file) != bytes) exit(kBrokenTest);
  fclose(file);
  return data;
}

int main(int argc, char** argv) {
  const HaganeOptions options = {.threads = atoi(argv[1])};
  HaganeSession* session = NULL;
  check(hagane_open(&model_model, "model.weights", &options, &session));

  const void* inputs[kMost];
  for (int i = 0; i < atoi(argv[2]); ++i) inputs[i] = read_input(i);
  int64_t sizes[kMost];
  int next = 3;
  for (; strcmp(argv[next], "--") != 0; ++next) sizes[next - 3] = atoll(argv[next]);

  void* outputs[kMost];
  size_t bytes[kMost];
  const int count = argc - next - 1;
  for (int i = 0; i < count; ++i) {
    int rank = 0;
    int64_t shape[kMost];
    if (sscanf(argv[next + 1 + i], "%d:%zu", &rank, &bytes[i]) != 2) exit(kBrokenTest);
    check(hagane_output_shape(&model_model, i, sizes, shape));
    for (int axis = 0; axis < rank; ++axis) {
      bytes[i] *= shape[axis];
      printf("%lld ", (long long)shape[axis]);
    }
    printf("\n");
    outputs[i] = guarded(bytes[i]);
  }

  for (int call = 0; call < 2; ++call) check(hagane_run(session, sizes, inputs, outputs));
  for (int i = 0; i < count; ++i) {
    FILE* const file = open_numbered("output", i, "wb");
    fwrite(outputs[i], 1, bytes[i], file);
    fclose(file);
  }
  hagane_close(session);
  return 0;
}
