// The variants that serve a scheme. An index finds them, since reading the whole table would take longer than
// the rest of planning a small call.
#pragma once

#include "schedule/variants.h"

namespace pdlq {

// Some of variants::kAll, which a loop visits in that order.
class VariantSet {
 public:
  class Iterator;

  constexpr void add(size_t index) { words_[index / 64] |= uint64_t{1} << index % 64; }

  constexpr void operator&=(const VariantSet& other) {
    for (size_t word = 0; word < words_.size(); ++word) words_[word] &= other.words_[word];
  }

  [[nodiscard]] Iterator begin() const;
  [[nodiscard]] Iterator end() const;

 private:
  // The first member at or after `index`, or else the size of the table.
  [[nodiscard]] size_t next_from(size_t index) const {
    for (; index < variants::kAll.size(); index = (index / 64 + 1) * 64) {
      if (const uint64_t rest = words_[index / 64] >> index % 64; rest != 0)
        return index + static_cast<size_t>(std::countr_zero(rest));
    }
    return variants::kAll.size();
  }

  std::array<uint64_t, (variants::kAll.size() + 63) / 64> words_{};
};

class VariantSet::Iterator {
 public:
  Iterator(const VariantSet& set, size_t from) : set_(&set), index_(set.next_from(from)) {}

  const Variant& operator*() const { return variants::kAll[index_]; }
  void operator++() { index_ = set_->next_from(index_ + 1); }
  bool operator==(const Iterator&) const = default;

 private:
  const VariantSet* set_;
  size_t index_;
};

inline VariantSet::Iterator VariantSet::begin() const { return {*this, 0}; }
inline VariantSet::Iterator VariantSet::end() const { return {*this, variants::kAll.size()}; }

inline VariantSet variants_for(Pass pass, const Scheme& scheme) {
  using ByValue = std::array<VariantSet, 32>;
  struct Index {
    ByValue by_pass;
    std::array<ByValue, kOptions> by_option;
  };
  static const Index kIndex = [] {
    Index index;
    for (size_t at = 0; const Variant& variant : variants::kAll) {
      index.by_pass[static_cast<size_t>(variant.pass)].add(at);
      for (size_t option = 0; option < kOptions; ++option) {
        for (uint32_t values = variant.serves.values[option]; values != 0; values &= values - 1)
          index.by_option[option][static_cast<size_t>(std::countr_zero(values))].add(at);
      }
      ++at;
    }
    return index;
  }();

  VariantSet set = kIndex.by_pass[static_cast<size_t>(pass)];
  const Serves needed = Serves::just(scheme);
  for (size_t option = 0; option < kOptions; ++option)
    set &= kIndex.by_option[option][static_cast<size_t>(std::countr_zero(needed.values[option]))];
  return set;
}

}  // namespace pdlq
