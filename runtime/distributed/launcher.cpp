#include "runtime/distributed/launcher.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <vector>

#include "ir/diagnostics.h"
#include "runtime/distributed/watchdog.h"
#include "runtime/thread_pool.h"

namespace hagane::runtime::distributed {
namespace {

constexpr ir::Origin kOrigin = {.op = "distributed"};

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

/// It lies beside libhagane.
std::filesystem::path path_of_mpi_library() {
  Dl_info own = {};
  dladdr(&kOrigin, &own);
  return std::filesystem::path(own.dli_fname != nullptr ? own.dli_fname : "").replace_filename("libhagane_mpi.so");
}

}  // namespace

std::unique_ptr<Network> join_launched_job() {
  if (!is_set("OMPI_COMM_WORLD_SIZE") && !is_set("PMIX_RANK") && !is_set("PMI_RANK")) {
    const char* const tasks = std::getenv("SLURM_STEP_NUM_TASKS");
    if (tasks != nullptr && std::string_view(tasks) != "1")
      fail(kOrigin, "srun has started {} tasks without MPI, and each would train alone; use srun --mpi=pmix", tasks);
    return nullptr;
  }
  void* const library = dlopen(path_of_mpi_library().c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const open = library != nullptr ? dlsym(library, "hagane_open_network") : nullptr;
  if (open == nullptr)
    fail(kOrigin, "a launcher has started this process, but Hagane was built without MPI or cannot load it: {}",
         dlerror());
  std::unique_ptr<Network> job;
  try {
    run_watched("for the others to join the job",
                [&] { job.reset(reinterpret_cast<decltype(&hagane_open_network)>(open)()); });
  } catch (const std::runtime_error& error) {
    fail(kOrigin, "{}", error.what());
  }
  const char* const tasks = std::getenv(is_set("PMI_SIZE") ? "PMI_SIZE" : "SLURM_STEP_NUM_TASKS");
  if (tasks != nullptr && !is_set("OMPI_COMM_WORLD_SIZE") && std::to_string(job->size()) != tasks)
    fail(kOrigin, "the launcher has started {} tasks, but MPI has joined {}; use mpirun or srun --mpi=pmix", tasks,
         job->size());
  return job;
}

int share_host(Network& job) {
  const std::unique_ptr<Network> host = job.split_by_host();
  std::vector<cpu_set_t> masks(host->size());
  cpu_set_t& own = masks[host->rank()];
  if (sched_getaffinity(getpid(), sizeof(own), &own) != 0) CPU_SET(0, &own);
  host->gather(masks.data(), sizeof(own));
  while (!host->is_idle()) std::this_thread::yield();
  share_cpus_with(static_cast<int>(std::ranges::count_if(masks, [&](const cpu_set_t& other) {
    cpu_set_t both;
    CPU_AND(&both, &own, &other);
    return CPU_COUNT(&both) > 0;
  })));
  return host->rank();
}

}  // namespace hagane::runtime::distributed
