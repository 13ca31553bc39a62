// The table of loops, for one instruction set. Each set has a file, so that they compile side by side.
#pragma once

#include "cpu/decode.h"
#include "cpu/encode.h"
#include "cpu/hadamard.h"
#include "cpu/loops.h"
#include "cpu/measure.h"
#include "cpu/prologues.h"
#include "cpu/search.h"

namespace pdlq::cpu {

// `For` inlines a loop into a function for that set.
template <template <auto> class For, class Primitives>
constexpr Loops kLoops = {For<load>::run,
                          For<store>::run,
                          For<activate>::run,
                          For<differentiate>::run,
                          For<add>::run,
                          Primitives::add_squares,
                          For<find_norms>::run,
                          Primitives::normalize,
                          For<measure<Primitives>>::run,
                          For<measure_range<Primitives>>::run,
                          For<find_scales>::run,
                          For<search<Primitives>>::run,
                          Primitives::draw_noise,
                          encode<Primitives>,
                          For<encode_any>::run,
                          For<decode<Primitives>>::run,
                          Primitives::transpose,
                          For<transform_columns>::run};

}  // namespace pdlq::cpu
