#pragma once

// clang-format off
#include "kernels/simd/targets.h"
#include <gtest/gtest.h>
#include <hwy/targets.h>
// clang-format on

namespace onnxrun::test {

/// Calls `check` with dispatch pinned, in turn, to each target that is built and that the CPU runs.
template <class Check>
void for_each_target(const Check& check) {
  struct Unpin {
    ~Unpin() { hwy::SetSupportedTargetsForTest(0); }
  } const unpin;
  const auto targets = hwy::SupportedAndGeneratedTargets();
  ASSERT_FALSE(targets.empty());
  for (const int64_t target : targets) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
}

}  // namespace onnxrun::test
