#include "kernels/core/cgroup.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

namespace onnxrun {
namespace {

namespace fs = std::filesystem;

int limit_of(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  // Without a limit, version 2 says "max" and version 1 says -1.
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::clamp<int64_t>(quota / period, 1, INT_MAX));
}

}  // namespace

int cgroup_cpu_limit(const fs::path& root) {
  int limit = INT_MAX;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A quota binds all groups below it. In a container, the top one may be the process's own.
    fs::path group = root / (is_version_2 ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
    limit = std::min(limit, limit_of(group));
    for (const fs::path& name : fs::path(path).relative_path())
      limit = std::min(limit, limit_of(group /= name));
  }
  return limit;
}

}  // namespace onnxrun
