// What the library's plain C functions share.
#pragma once

#include <cstdio>
#include <exception>

#define MAMDEPLOY_EXPORT extern "C" __attribute__((visibility("default")))

namespace mamdeploy {

// Returns 0, or 1 after writing why `action` failed.
template <class Action>
int report_failure(char* text, size_t capacity, Action action) {
  try {
    action();
    return 0;
  } catch (const std::exception& error) {
    std::snprintf(text, capacity, "%s", error.what());
    return 1;
  }
}

}  // namespace mamdeploy
