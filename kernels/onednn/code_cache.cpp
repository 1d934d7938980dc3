#include "kernels/onednn/code_cache.h"

#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

#include "graph/core/memory.h"
#include "kernels/onednn/onednn.h"

namespace onnxrun::onednn {
namespace {

constexpr int64_t most_cached_bytes = int64_t{32} << 20;

std::atomic<int64_t> cached_bytes = 0;

/// oneDNN does not tell a primitive's size. But it writes code into new pages, each of which
/// faults.
int64_t bytes_touched_by_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt * getpagesize();
}

}  // namespace

dnnl::primitive compile(const dnnl::primitive_desc_base& description) {
  if (cached_bytes > most_cached_bytes) release_code();
  const int64_t before = bytes_touched_by_this_thread();
  dnnl::primitive primitive(description.get());
  cached_bytes += bytes_touched_by_this_thread() - before;
  // A static Session may outlive oneDNN's cache. This object is destroyed just before that cache,
  // and with a count of 0, `release_code` no longer touches it.
  static const struct Closer {
    ~Closer() { cached_bytes = 0; }
  } closer;
  return primitive;
}

void release_code() {
  if (cached_bytes.exchange(0) == 0) return;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const int capacity = dnnl::get_primitive_cache_capacity();
  dnnl::set_primitive_cache_capacity(0);
  dnnl::set_primitive_cache_capacity(capacity);
  trim_heap();
}

}  // namespace onnxrun::onednn
