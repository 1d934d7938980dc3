#include "kernels/core/threads.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "kernels/core/cgroup.h"

namespace onnxrun {
namespace {

/// A Team whose workers are the threads of an OpenMP region.
///
/// The end of a region waits for every thread, and libgomp spins there for milliseconds. On shared
/// cores, even one such end in each run halves the rate. So the caller stays outside the region: a
/// host thread opens it, and sleeps in it until the team is no longer needed.
class HostedTeam {
 public:
  explicit HostedTeam(int size) : team_(size), host_([this, size] { host(size); }) {}
  HostedTeam(const HostedTeam&) = delete;
  HostedTeam& operator=(const HostedTeam&) = delete;
  ~HostedTeam() {
    team_.dismiss();
    is_over_ = true;
    is_over_.notify_one();
    host_.join();
  }

  Team& team() { return team_; }

 private:
  void host(int size) {
    omp_set_dynamic(0);
#pragma omp parallel num_threads(size)
    {
      if (const Worker worker = omp_get_thread_num(); worker > 0) {
        team_.serve(worker);
      } else {
        is_over_.wait(false);
      }
    }
    omp_pause_resource_all(omp_pause_soft);  // Joins the workers, so that none is left at a fork.
  }

  Team team_;
  std::atomic<bool> is_over_ = false;
  std::thread host_;
};

// Plain values, since a Session may still run while the thread's objects are being destroyed.
thread_local HostedTeam* own_team = nullptr;
thread_local bool is_in_task = false;

void end_own_team() { delete std::exchange(own_team, nullptr); }

Team& team_of_at_least(int size) {
  thread_local const struct Farewell {
    ~Farewell() { end_own_team(); }
  } farewell;
  if (own_team != nullptr && own_team->team().size() < size) end_own_team();
  if (own_team == nullptr) own_team = new HostedTeam(size);
  return own_team->team();
}

/// A forked child has none of its parent's threads, and would wait for them for ever. The pause
/// ends those of oneDNN's regions. A hard one would also reset the settings of LLVM's runtime.
void release_workers_before_forks() {
  const auto release = [] {
    end_own_team();
    omp_pause_resource_all(omp_pause_soft);
  };
  [[maybe_unused]] static const int registered = pthread_atfork(release, nullptr, nullptr);
}

/// LLVM's OpenMP counts CPUs only as it starts, so the mask is read here. Where OpenMP binds
/// threads it has narrowed the mask itself, and only its own count tells what the process has.
int allowed_cpus() {
  cpu_set_t mask{};
  const bool is_known = sched_getaffinity(0, sizeof mask, &mask) == 0;
  if (is_known && omp_get_proc_bind() == omp_proc_bind_false) return CPU_COUNT(&mask);
  return omp_get_num_procs();
}

/// OpenMP's own reading of the variable cannot be told from a call of omp_set_num_threads.
int requested_threads() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  const int64_t first = text != nullptr ? std::strtoll(text, nullptr, 10) : 0;
  return static_cast<int>(first > 0 ? std::min(first, Team::most_threads) : Team::most_threads);
}

bool is_nested() { return is_in_task || omp_in_parallel() != 0; }

}  // namespace

int default_thread_count() {
  return std::min({allowed_cpus(), cgroup_cpu_limit(), requested_threads()});
}

// oneDNN leaves output unwritten if OpenMP grants fewer threads than it planned for.
ThreadScope::ThreadScope(int wanted)
    : previous_count_(omp_get_max_threads()), previous_dynamic_(omp_get_dynamic()) {
  release_workers_before_forks();
  const bool can_fork = !is_nested() && omp_get_max_active_levels() > 0;
  omp_set_dynamic(0);
  omp_set_num_threads(can_fork ? std::min(wanted, omp_get_thread_limit()) : 1);
}

ThreadScope::~ThreadScope() {
  omp_set_num_threads(previous_count_);
  omp_set_dynamic(previous_dynamic_);
}

int thread_count() { return is_nested() ? 1 : omp_get_max_threads(); }

void rest_team() {
  if (own_team != nullptr && !is_in_task) own_team->team().rest();
}

void run_tasks(const Tasks& tasks, int64_t threads) {
  const int granted = std::min<int>(thread_count(), Team::most_threads);
  if (granted == 1) {
    for (int64_t task = 0; task < tasks.count; ++task) tasks.function(tasks.body, task, 0);
    return;
  }
  Team& team = team_of_at_least(granted);
  const struct InTask {
    InTask() { is_in_task = true; }
    ~InTask() { is_in_task = false; }
  } in_task;
  team.run(tasks, std::min<int64_t>({threads, tasks.count, granted}));
}

}  // namespace onnxrun
