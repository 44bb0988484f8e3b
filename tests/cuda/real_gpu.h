// test_cuda runs on the stand-in, unless HAGANE_TEST_GPU is 1.
#pragma once

namespace hagane::testing {

bool on_real_gpu();

/// The tags of tests that are left out elsewhere, unless they are asked for by name.
inline const char* only_on_real_gpu() { return on_real_gpu() ? "[large]" : "[.][large]"; }
inline const char* only_on_stand_in() { return on_real_gpu() ? "[.][stand_in]" : "[stand_in]"; }

}  // namespace hagane::testing
