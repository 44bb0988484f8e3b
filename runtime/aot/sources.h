// The C runtime as the two files that go beside each exported object, so that any target's compiler can build it.
#pragma once

namespace hagane::runtime {

extern const char* const kAotHeader;
extern const char* const kAotSource;

}  // namespace hagane::runtime
