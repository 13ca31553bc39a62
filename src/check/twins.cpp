#include "check/twins.h"

#include "check/alignment.h"

namespace pdlq {
namespace {

using Twin = TwinList::Twin;

// A twin has buffers of its own before this offset, and is the same in every byte from here on.
constexpr size_t kEndOfBuffers = offsetof(pdlq_tensor, codes_stride);

// The sizes that pdlq_tensor has in older programs.
constexpr size_t kFirstSize = offsetof(pdlq_tensor, epsilon) + sizeof(float);
constexpr size_t kSecondSize = offsetof(pdlq_tensor, expected_rows);

using Words16 [[gnu::vector_size(16)]] = uint64_t;
using Words32 [[gnu::vector_size(32)]] = uint64_t;

// Bytes kBegin to kEnd of a descriptor, which stay in registers while others are compared with them. A call
// to memcmp would take twice as long.
template <size_t kBegin, size_t kEnd, class Words = Words16>
class Pattern {
 public:
  explicit Pattern(const std::byte* descriptor) {
    for (size_t part = 0; part < kParts; ++part) load(descriptor, part, parts_[part]);
  }

  bool operator()(const std::byte* descriptor) const {
    Words differences = {};
    for (size_t part = 0; part < kParts; ++part) {
      Words words;
      load(descriptor, part, words);
      differences |= parts_[part] ^ words;
    }
    uint64_t any = 0;
    for (size_t word = 0; word < kVector / sizeof any; ++word) any |= differences[word];
    return any == 0;
  }

 private:
  static constexpr size_t kVector = sizeof(Words);
  static constexpr size_t kParts = (kEnd - kBegin + kVector - 1) / kVector;

  static void load(const std::byte* descriptor, size_t part, Words& words) {
    std::memcpy(&words, descriptor + std::min(kBegin + part * kVector, kEnd - kVector), kVector);
  }

  Words parts_[kParts];
};

using ShapePattern = Pattern<offsetof(pdlq_tensor, input_type), offsetof(pdlq_tensor, codes)>;

const void* recipe_of(const std::byte* descriptor) {
  return load_field<const void*>(descriptor, offsetof(pdlq_tensor, recipe));
}

// `same_rest` compares the bytes from kEndOfBuffers on.
template <class SameRest>
size_t count_twins(const Descriptors<pdlq_tensor>& tensors, size_t index, const Item& item,
                   const SameRest& same_rest) {
  const auto usable = [](const void* pointer, int alignment) {
    return pointer != nullptr && is_multiple(pointer, alignment);
  };
  const int input_alignment = item.aligned ? kAlignment : size_of(item.scheme.type);
  const int codes_alignment = item.aligned ? code_alignment(item.scheme.recipe) : 1;
  const int scale_size = item.scheme.recipe.scale_size();
  const std::byte* first = tensors.bytes_of(index);
  const ShapePattern same_shape(first);
  const auto is_twin = [&](const std::byte* other) {
    if (recipe_of(other) != recipe_of(first) || !same_shape(other) || !same_rest(other)) return false;
    const auto [input, codes, scales] = TwinList::read(other);
    return usable(input, input_alignment) && usable(codes, codes_alignment) && usable(scales, scale_size) &&
           input != codes && input != scales && codes != scales;
  };
  size_t next = index + 1;
  while (next < tensors.count() && is_twin(tensors.bytes_of(next))) ++next;
  return next - index - 1;
}

#ifdef __x86_64__
// Today's descriptor would take more 16-byte registers than there are.
template <size_t kSize>
[[gnu::flatten, gnu::target("avx2")]] size_t count_twins_with_avx2(const Descriptors<pdlq_tensor>& tensors,
                                                                   size_t index, const Item& item) {
  return count_twins(tensors, index, item, Pattern<kEndOfBuffers, kSize, Words32>(tensors.bytes_of(index)));
}
#endif

template <size_t kSize>
size_t count_twins_of_size(const Descriptors<pdlq_tensor>& tensors, size_t index, const Item& item) {
#ifdef __x86_64__
  if (kSize != kFirstSize && __builtin_cpu_supports("avx2"))
    return count_twins_with_avx2<kSize>(tensors, index, item);
#endif
  return count_twins(tensors, index, item, Pattern<kEndOfBuffers, kSize>(tensors.bytes_of(index)));
}

// Programs of every version so far get a comparison of a constant size.
size_t count_twins(const Descriptors<pdlq_tensor>& tensors, size_t index, const Item& item) {
  const size_t size = tensors.size_of_each();
  if (size == sizeof(pdlq_tensor)) return count_twins_of_size<sizeof(pdlq_tensor)>(tensors, index, item);
  if (size == kSecondSize) return count_twins_of_size<kSecondSize>(tensors, index, item);
  if (size == kFirstSize) return count_twins_of_size<kFirstSize>(tensors, index, item);
  const std::byte* first = tensors.bytes_of(index);
  return count_twins(tensors, index, item, [=](const std::byte* other) {
    return std::memcmp(first + kEndOfBuffers, other + kEndOfBuffers, size - kEndOfBuffers) == 0;
  });
}

// How many twins come before one that has `buffer` as its own. That one needs the check for aliases.
size_t before_alias(const TwinList& twins, const void* buffer) {
  for (size_t index = 0; index < twins.size(); ++index) {
    const Twin twin = twins[index];
    if (twin.input == buffer || twin.codes == buffer || twin.scales == buffer) return index;
  }
  return twins.size();
}

}  // namespace

TwinList twins_of(const Descriptors<pdlq_tensor>& tensors, size_t index, const Item& item) {
  const Recipe& recipe = item.scheme.recipe;
  if (item.empty() || recipe.has_whole_scale() || recipe.writes_transposed() || uses_end_of_job(item.scheme))
    return {};
  // The item has its scales, so the descriptors reach at least to kEndOfBuffers.
  const std::byte* next = tensors.bytes_of(index + 1);
  if (index + 1 == tensors.count() || !ShapePattern(tensors.bytes_of(index))(next)) return {};

  TwinList twins(next, count_twins(tensors, index, item), tensors.size_of_each());
  for_each_operand([&]<size_t kRow> {
    const void* shared = pointer_of(kOperands[kRow], item.job);
    if (shared != nullptr && kOperands[kRow].pointer.in_tensor >= kEndOfBuffers)
      twins = {next, before_alias(twins, shared), tensors.size_of_each()};
  });
  return twins;
}

}  // namespace pdlq
