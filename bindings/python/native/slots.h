// Slots, and the result whose rows they name: a cache, which may lie in pages.
#pragma once

#include "results.h"

namespace pdlq::python {

// Binds the slots, and gives their shape.
template <class Descriptor>
Dims bind_slots(Call& call, Draft<Descriptor>& draft, PyObject* slots);

// Binds the arrays of a Quantized: to write for a pdlq_tensor, and else to read. The draft has its slots and
// its columns. Gives the leading dimensions of the codes.
template <class Descriptor>
Dims bind_cache(Call& call, Draft<Descriptor>& draft, const Recipe& recipe, PyObject* cache);

}  // namespace pdlq::python
