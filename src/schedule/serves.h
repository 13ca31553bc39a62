// Sets of schemes. Each word of a Scheme is an option whose zero means "off", and a set holds some values of
// each. One whose values go past 30 is served whole or not at all. An option that a set does not name is off,
// so a new one enters no kernel until a variant asks for it.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <tuple>

#include "model/job.h"

namespace pdlq {

inline constexpr size_t kOptions = sizeof(Scheme) / sizeof(uint32_t);
using Options = std::array<uint32_t, kOptions>;

struct Serves {
  static constexpr uint32_t kAnyValue = ~0U;

  Options values{};  // a bit for each value of each option; none where the option is not named

  [[nodiscard]] constexpr uint32_t values_of(size_t option) const {
    return values[option] | (values[option] == 0 ? 1 : 0);
  }

  // For sets that name every option. It has no branches, so that a row of the table takes a few vector
  // instructions.
  [[nodiscard]] constexpr bool contains(const Serves& other) const {
    uint32_t missing = 0;
    for (size_t option = 0; option < kOptions; ++option) missing |= other.values[option] & ~values[option];
    return missing == 0;
  }

  // With every option named.
  [[nodiscard]] constexpr Serves completed() const {
    Serves all = *this;
    for (size_t option = 0; option < kOptions; ++option) all.values[option] = values_of(option);
    return all;
  }

  static constexpr Serves just(const Scheme& scheme) {
    Serves one = {std::bit_cast<Options>(scheme)};
    for (uint32_t& value : one.values) value = 1U << at_most(value, 31U);  // which only `any` holds
    return one;
  }

  // Where both name an option, the later one holds.
  friend constexpr Serves operator+(Serves earlier, const Serves& later) {
    for (size_t option = 0; option < kOptions; ++option) {
      if (later.values[option] != 0) earlier.values[option] = later.values[option];
    }
    return earlier;
  }
};

// The option that is a field of the scheme, or of its recipe, rule or block.
template <class T, class Owner>
constexpr size_t option_of(T Owner::* field) {
  Scheme scheme{};
  const auto parts = std::tie(scheme, scheme.recipe, scheme.recipe.rule, scheme.recipe.block);
  std::get<Owner&>(parts).*field = static_cast<T>(1);
  const auto words = std::bit_cast<Options>(scheme);
  size_t option = 0;
  while (words[option] == 0) ++option;
  return option;
}

template <class T, class Owner, std::same_as<T>... Value>
constexpr Serves one_of(T Owner::* field, Value... values) {
  Serves serves;
  serves.values[option_of(field)] = ((1U << static_cast<uint32_t>(values)) | ...);
  return serves;
}

template <class... Field>
constexpr Serves any(Field... fields) {
  Serves serves;
  ((serves.values[option_of(fields)] = Serves::kAnyValue), ...);
  return serves;
}

template <class... Field>
constexpr Serves none(Field... fields) {
  Serves serves;
  ((serves.values[option_of(fields)] = 1), ...);
  return serves;
}

// What a general variant starts from. It alone gains new options unasked.
inline constexpr Serves kAnything = [] {
  Serves serves;
  serves.values.fill(Serves::kAnyValue);
  return serves;
}();

}  // namespace pdlq
