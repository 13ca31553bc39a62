// fmt's formatter, compiled once. Without a library of its own, it would be compiled into every caller's
// file.
#pragma once

#include <fmt/format.h>

#include <string>

namespace pdlq {

std::string vformatted(fmt::string_view pattern, fmt::format_args arguments);

template <class... Argument>
[[gnu::cold, gnu::noinline]] std::string formatted(fmt::format_string<const Argument&...> pattern,
                                                   const Argument&... arguments) {
  return vformatted(pattern, fmt::make_format_args(arguments...));
}

}  // namespace pdlq
