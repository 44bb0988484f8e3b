// Linked into every test program: no test reads or fills the user's disk cache unless it names a folder itself.
#include <cstdlib>

namespace {

[[maybe_unused]] const int turned_off = setenv("HAGANE_CACHE_DIR", "off", /*replace=*/1);

}  // namespace
