// The compiled kernels, as the host sees them.
#pragma once

#include <array>
#include <span>

#include "schedule/variant.h"

namespace pdlq::cuda {

// A variant's kernel for each TableForm, or null.
using Entries = std::array<const void*, kTableForms>;

// The variants are compiled in several files, side by side. Each fills in the entries of its own.
enum class Unit : uint8_t { kDefault, kStrips, kRows, kPatches, kDecode, kCommon, kGeneral };

template <Unit kUnit>
void add_entries(std::span<Entries> entries);

// For one of variants::kAll.
const void* entry_of(const Variant& variant, TableForm form);

}  // namespace pdlq::cuda
