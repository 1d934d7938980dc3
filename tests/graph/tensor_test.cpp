#include <gtest/gtest.h>

#include <cmath>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "tests/support.h"

namespace onnxrun::test {
namespace {

TEST(Tensor, StartsAsAlignedZeros) {
  const Tensor tensor(DType::int32, {2, 3});
  EXPECT_EQ(values<int32_t>(tensor), std::vector<int32_t>(6));
  EXPECT_EQ(tensor.bytes(), 24);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % memory_alignment, 0);
}

TEST(Tensor, HasOneElementWithoutAxesAndNoneWithAnEmptyOne) {
  EXPECT_EQ(Tensor(DType::float32, {}).size(), 1);
  EXPECT_EQ(Tensor(DType::float32, {3, 0}).size(), 0);
}

TEST(Tensor, RefusesImpossibleShapes) {
  const auto kind_for = [](const Shape& shape) {
    return error_of([&] { Tensor(DType::float32, shape); }).kind();
  };
  EXPECT_EQ(kind_for({2, -1}), ErrorKind::argument);
  EXPECT_EQ(kind_for({int64_t{1} << 32, int64_t{1} << 32}), ErrorKind::memory);
  EXPECT_EQ(kind_for({int64_t{1} << 56}), ErrorKind::memory);
  EXPECT_STREQ(error_of([] { Tensor::of<float>({2, 2}, {1, 2, 3}); }).what(),
               "shape [2, 2] holds 4 elements, not 3");
}

TEST(Tensor, RefusesToBeReadAsAnotherType) {
  EXPECT_STREQ(error_of([] { Tensor(DType::int64, {1}).values<float>(); }).what(),
               "the tensor holds int64, not float32");
}

TEST(Tensor, SharesItsDataWhenReshapedButNotWhenCloned) {
  Tensor tensor = Tensor::of<float>({4}, {1, 2, 3, 4});
  const Tensor square = tensor.reshaped({2, 2});
  const Tensor copy = clone(tensor);
  tensor.mutable_values<float>()[0] = 9;
  EXPECT_EQ(square.values<float>()[0], 9);
  EXPECT_EQ(copy.values<float>()[0], 1);
}

TEST(Tensor, SaysWhichShapeHoldsWhatWhenItCannotBeReshaped) {
  EXPECT_STREQ(error_of([] { Tensor(DType::float32, {4}).reshaped({5}); }).what(),
               "shape [5] holds 5 elements, not 4");
}

TEST(Tensor, KeepsTheOwnerOfBorrowedDataAlive) {
  auto owner = std::make_shared<float>(2);
  const std::weak_ptr<float> watch = owner;
  Tensor tensor = Tensor::borrow(DType::float32, {}, owner.get(), owner).reshaped({1});
  owner.reset();
  EXPECT_FALSE(watch.expired());
  tensor = {};
  EXPECT_TRUE(watch.expired());
}

TEST(NamedTensors, AreFoundAndReplacedAtAnyCount) {
  NamedTensors tensors;
  for (int64_t count = 1; count <= 40; ++count) {
    tensors.set(std::to_string(count), {});
    tensors.set(std::to_string(count), normal({count}));
    const NamedTensors copy = tensors;
    ASSERT_EQ(copy.size(), count);
    EXPECT_EQ(copy.find("0"), nullptr);
    for (int64_t i = 1; i <= count; ++i) EXPECT_EQ(copy[std::to_string(i)].size(), i);
  }
}

TEST(NamedTensors, KeepTheirOrderWhenOneIsReplaced) {
  NamedTensors tensors{{"logits", normal({1})}, {"boxes", normal({2})}};
  tensors.set("logits", normal({3}));
  EXPECT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors[0].size(), 3);
  EXPECT_EQ(tensors["boxes"].size(), 2);
  EXPECT_STREQ(error_of([&] { tensors["logit"]; }).what(),
               "there is no tensor 'logit'; did you mean 'logits'?");
  EXPECT_THROW(tensors[2], Error);
}

/// Each finite value survives a round trip, and what lies between two goes to the nearer or even.
template <class Half>
void check_rounding(uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = Half{bits}.to_float();
    const float middle = low + ((Half{static_cast<uint16_t>(bits + 1)}.to_float() - low) / 2);
    ASSERT_EQ(Half::from(low).bits, bits);
    ASSERT_EQ(Half::from(-low).bits, bits | 0x8000);
    ASSERT_EQ(Half::from(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half::from(middle).bits, bits + (bits % 2));
    ASSERT_EQ(Half::from(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Half::from(INFINITY).bits, infinity);
  EXPECT_EQ(Half::from(-INFINITY).to_float(), -INFINITY);
  // Cutting off the payload of this NaN would leave infinity.
  EXPECT_TRUE(std::isnan(Half::from(std::bit_cast<float>(0x7f800001)).to_float()));
}

TEST(Float16, RoundsToNearestEven) { check_rounding<Float16>(0x7c00); }
TEST(BFloat16, RoundsToNearestEven) { check_rounding<BFloat16>(0x7f80); }

TEST(Float16, SpansItsRange) {
  EXPECT_EQ(Float16{0x0001}.to_float(), 0x1p-24F);
  EXPECT_EQ(Float16{0x3c00}.to_float(), 1);
  EXPECT_EQ(Float16::from(65519).to_float(), 65504);
  EXPECT_EQ(Float16::from(65520).to_float(), INFINITY);
}

TEST(Convert, TruncatesFloatsAndWrapsIntegers) {
  EXPECT_EQ(convert<int32_t>(-2.9F), -2);
  EXPECT_EQ(convert<uint8_t>(int64_t{-1}), 255);
  EXPECT_EQ(convert<uint64_t>(0x1.8p63), uint64_t{3} << 62);
  EXPECT_EQ(convert<int64_t>(NAN), INT64_MIN);
  EXPECT_TRUE(convert<bool>(0.5F));
}

}  // namespace
}  // namespace onnxrun::test
