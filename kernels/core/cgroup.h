#pragma once

#include <filesystem>

namespace onnxrun {

/// How many CPUs the tightest quota of this process's control groups pays for, or INT_MAX. `root`
/// holds `proc` and `sys`.
int cgroup_cpu_limit(const std::filesystem::path& root = "/");

}  // namespace onnxrun
