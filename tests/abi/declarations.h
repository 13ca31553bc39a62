// What the program that declarations.py writes prints its facts with.
#pragma once

#include <climits>
#include <cstddef>
#include <iostream>
#include <string>
#include <type_traits>

template <class T>
std::string kind() {
  if constexpr (std::is_void_v<T>) {
    return "void";
  } else if constexpr (std::is_pointer_v<T>) {
    return "ptr";
  } else {
    const char* integer = std::is_signed_v<T> ? "i" : "u";
    return (std::is_floating_point_v<T> ? "f" : integer) + std::to_string(CHAR_BIT * sizeof(T));
  }
}

template <class... Values>
void fact(const char* name, const Values&... values) {
  std::cout << name << ':';
  ((std::cout << ' ' << values), ...);
  std::cout << '\n';
}

template <class Result, class... Parameters>
void signature(const char* name, Result (* /*function*/)(Parameters...)) {
  fact(name, kind<Result>(), kind<Parameters>()...);
}
