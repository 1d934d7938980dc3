#include "kernels/core/team.h"

#include <algorithm>
#include <utility>

#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr uint32_t offer_unit = 2 * Team::most_threads;
constexpr uint32_t dismissal = UINT32_MAX;

/// The least bridges the gaps between the nodes of a run. On shared cores, always spinning for 1 ms
/// loses a third of the rate. Yielding is no better, since the scheduler charges it as time used.
constexpr std::chrono::nanoseconds least_spinning = 150us;
constexpr std::chrono::nanoseconds most_spinning = 3ms;
/// Long tasks end further apart, and a virtual machine may take a millisecond to wake a core. So a
/// thread may also spin for this fraction of the time that it has just worked.
constexpr int work_per_spinning = 4;

}  // namespace

void Team::Share::assign(int64_t begin, int64_t end) {
  left_.store({static_cast<uint32_t>(begin), static_cast<uint32_t>(end)},
              std::memory_order_relaxed);
}

std::optional<int64_t> Team::Share::take(bool from_front) {
  for (Range left = left_.load(std::memory_order_relaxed); left.begin < left.end;) {
    const Range rest =
        from_front ? Range{left.begin + 1, left.end} : Range{left.begin, left.end - 1};
    if (left_.compare_exchange_weak(left, rest, std::memory_order_relaxed))
      return from_front ? left.begin : rest.end;
  }
  return std::nullopt;
}

void Team::run(const Tasks& tasks, int64_t threads) {
  is_resting_.store(false, std::memory_order_relaxed);
  tasks_ = tasks;
  for (int64_t i = 0; i < threads; ++i)
    shares_[i].assign(tasks.count * i / threads, tasks.count * (i + 1) / threads);
  const uint32_t serial = offer_.load(std::memory_order_relaxed) + offer_unit;
  offer_ = serial + static_cast<uint32_t>(threads);
  wake(offer_);
  const Duration worked = work(0, threads);
  offer_ = serial;
  for (uint32_t busy = busy_; busy > 0;) busy = await_change(busy_, busy, worked);
  if (!failure_) return;
  has_failed_ = false;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Team::serve(Worker worker) {
  Duration worked{};
  for (uint32_t offer = 0; (offer = await_change(offer_, offer, worked)) != dismissal;) {
    worked = {};
    const int64_t threads = offer % offer_unit;
    if (worker >= threads) continue;
    // Either the caller sees this worker as busy, or the worker sees that the offer is over.
    ++busy_;
    if (offer_ == offer) worked = work(worker, threads);
    if (--busy_ == 0) wake(busy_);
  }
}

void Team::dismiss() {
  offer_ = dismissal;
  wake(offer_);
}

uint32_t Team::await_change(const std::atomic<uint32_t>& word, uint32_t old, Duration worked) {
  const auto end =
      Clock::now() + std::clamp(worked / work_per_spinning, least_spinning, most_spinning);
  while (word == old && !is_resting_.load(std::memory_order_relaxed) && Clock::now() < end)
    simd::pause();
  if (word == old) {
    ++sleepers_;
    word.wait(old);
    --sleepers_;
  }
  return word;
}

void Team::wake(std::atomic<uint32_t>& word) const {
  if (sleepers_ > 0) word.notify_all();
}

Team::Duration Team::work(Worker worker, int64_t threads) {
  const auto start = Clock::now();
  try {
    for (int64_t i = 0; i < threads; ++i) {
      while (const auto task = shares_[(worker + i) % threads].take(i == 0))
        tasks_.function(tasks_.body, *task, worker);
    }
  } catch (...) {
    if (!has_failed_.exchange(true)) failure_ = std::current_exception();
  }
  return Clock::now() - start;
}

}  // namespace onnxrun
