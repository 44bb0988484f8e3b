#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/aot/session.h"

typedef struct Checksum {
  const char* data;
  int64_t bytes;
  _Atomic int64_t next_piece;
  _Atomic uint64_t sum;
} Checksum;

static void add_pieces(void* context, int seat) {
  (void)seat;
  Checksum* const checksum = context;
  while (true) {
    const int64_t piece = checksum->next_piece++;
    const int64_t start = piece * HAGANE_WEIGHTS_PIECE;
    const int64_t left = checksum->bytes - start;
    if (left <= 0) return;
    checksum->sum +=
        hagane_checksum_piece(checksum->data + start, left < HAGANE_WEIGHTS_PIECE ? left : HAGANE_WEIGHTS_PIECE, piece);
  }
}

static HaganeStatus refuse_weights(const char* path, const char* problem) {
  return hagane_fail(HAGANE_BAD_WEIGHTS, "%s: %s", path, problem);
}

static HaganeStatus map_file(HaganeSession* session, int file, const char* path) {
  const struct AotDescription* const description = session->model->description;
  struct stat status;
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return refuse_weights(path, "not a regular file");
  struct AotWeightsHeader header;
  if (read(file, &header, sizeof(header)) != (ssize_t)sizeof(header))
    return refuse_weights(path, "the file is truncated: it has no whole header");
  if (memcmp(header.magic, HAGANE_WEIGHTS_MAGIC, sizeof(header.magic)) != 0)
    return refuse_weights(path, "not a file of weights");
  if (header.version != HAGANE_AOT_VERSION) {
    return hagane_fail(HAGANE_BAD_WEIGHTS, "%s: the file is of version %lld, and this runtime reads version %d", path,
                       (long long)header.version, HAGANE_AOT_VERSION);
  }
  if (memcmp(&header, &description->weights, sizeof(header)) != 0)
    return refuse_weights(path, "these are not the weights that were exported with this object");
  if (status.st_size != header.bytes) {
    return hagane_fail(HAGANE_BAD_WEIGHTS, "%s: the file is %s: it has %lld bytes, not %lld", path,
                       status.st_size < header.bytes ? "truncated" : "corrupt", (long long)status.st_size,
                       (long long)header.bytes);
  }

  const int access = description->writes_weights ? PROT_READ | PROT_WRITE : PROT_READ;
  void* const mapped = mmap(NULL, header.bytes, access, MAP_PRIVATE, file, 0);
  if (mapped == MAP_FAILED) return refuse_weights(path, strerror(errno));
  session->weights = mapped;
  return HAGANE_OK;
}

HaganeStatus hagane_map_weights(HaganeSession* session, const char* path, bool skip_checksum) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return refuse_weights(path, strerror(errno));
  const HaganeStatus status = map_file(session, file, path);
  close(file);
  if (status != HAGANE_OK) return status;

  const struct AotDescription* const description = session->model->description;
  const int64_t* const offsets = part_at(session->model, description->weight_offsets.offset);
  for (int64_t i = 0; i < description->weight_offsets.count; ++i)
    session->inputs[description->arguments + i] = session->weights + offsets[i];
  if (skip_checksum) return HAGANE_OK;

  const int64_t start = sizeof(struct AotWeightsHeader);
  Checksum checksum = {.data = session->weights + start, .bytes = description->weights.bytes - start};
  hagane_run_team(session->team, hagane_team_size(session->team), add_pieces, &checksum);
  if (checksum.sum == description->weights.checksum) return HAGANE_OK;
  return refuse_weights(path, "the file is corrupt: its checksum does not match");
}
