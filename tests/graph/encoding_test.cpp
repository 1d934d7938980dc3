#include <gtest/gtest.h>

#include "graph/files/npz.h"
#include "tests/support.h"

namespace onnxrun {
namespace {

TEST(Encoding, LeavesTheDataOfATensorWhereItIs) {
  const Tensor tensor = test::normal({1000, 100});
  for (const Encoded& encoded : {encode_npy(tensor), encode_npz({{"y", tensor}})[0]}) {
    EXPECT_EQ(static_cast<const void*>(encoded.data.data()), tensor.data());
    EXPECT_EQ(encoded.data.size(), tensor.bytes());
    EXPECT_LT(encoded.head.size(), 256U);
  }
}

}  // namespace
}  // namespace onnxrun
