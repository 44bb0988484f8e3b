// Runs the objects that `hagane export --aot` writes. It needs C11, libm and POSIX threads.
#ifndef HAGANE_RUNTIME_H
#define HAGANE_RUNTIME_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// What an object defines as NAME_model.
typedef struct HaganeModel HaganeModel;

/// A model with its weights, its threads and its memory. It serves one call at a time.
typedef struct HaganeSession HaganeSession;

typedef enum HaganeStatus {
  HAGANE_OK,
  HAGANE_WRONG_VERSION,    ///< The object was made for another release of this library.
  HAGANE_UNSUPPORTED_CPU,  ///< This CPU lacks an instruction that the object uses.
  HAGANE_BAD_WEIGHTS,      ///< The file is missing, damaged, or another model's.
  HAGANE_BAD_ARGUMENT,     ///< Such as a size that breaks one of the model's constraints.
  HAGANE_FAILED_CHECK,     ///< An index was out of range, or an integer was divided by zero.
  HAGANE_OUT_OF_MEMORY,
} HaganeStatus;

typedef struct HaganeOptions {
  /// With 0, one for each CPU in the affinity mask.
  int threads;
  /// Check the length and the header of the weights, but do not read them all first.
  bool skip_checksum;
} HaganeOptions;

/// Checks the CPU and maps the weights. `options` may be null. On failure `*session` is null.
HaganeStatus hagane_open(const HaganeModel* model, const char* weights_path, const HaganeOptions* options,
                         HaganeSession** session);
/// Null is allowed.
void hagane_close(HaganeSession* session);

/// What NAME_run calls. Tensors are dense and row-major, and one that is written overlaps no other.
HaganeStatus hagane_run(HaganeSession* session, const int64_t* sizes, const void* const* inputs, void* const* outputs);

/// Writes as many numbers to `shape` as the output has dimensions.
HaganeStatus hagane_output_shape(const HaganeModel* model, int output, const int64_t* sizes, int64_t* shape);

/// Why this thread's last failed call failed.
const char* hagane_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
