#pragma once

#include <onnxrun/session.h>

#include <map>

namespace onnxrun {

/// Runs a model over and over, and carries some of its outputs into its inputs: the cache of a
/// decoder, or the state of a recurrent network. A cache grows in place.
///
/// One thread uses a Stream at a time. A Session may have many, and need not outlive them.
class ONNXRUN_API Stream {
 public:
  /// `carried` maps outputs to the inputs that they become. By default, each `present.*` goes to
  /// its `past_key_values.*` or `past.*`, as in Hugging Face's exports.
  explicit Stream(const Session& session, const std::map<std::string, std::string>& carried = {});

  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  /// Returns the outputs that are not carried. A feed for a carried input takes the place of its
  /// state. With neither, a cache starts empty and any other state as zeros. A run that fails
  /// changes nothing, except in a cache beyond the past that its `seqlens_k` declared.
  Outputs run(const Feeds& feeds, const RunOptions& options = {});

  /// A copy of the state, under the names of the inputs. Feeding it goes back to this point.
  Feeds state() const;

  /// Forgets the state.
  void reset();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace onnxrun
