// The compiled kernels, as the host sees them.
#pragma once

#include <array>
#include <span>

#include "schedule/variant.h"

namespace pdlq::cuda {

// A variant's kernel for each TableForm, or null.
using Entries = std::array<const void*, kTableForms>;

// Fills in the entries of one of variants::kUnits.
template <size_t kUnit>
void add_entries(std::span<Entries> entries);

// For one of variants::kAll.
const void* entry_of(const Variant& variant, TableForm form);

}  // namespace pdlq::cuda
