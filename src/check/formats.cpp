// The table of formats, and the pairings of options that have a meaning.
#include "check/formats.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string>

#include "check/error.h"
#include "check/fields.h"
#include "check/text.h"
#include "check/traits.h"

namespace pdlq {
namespace {

// A set of one option's values. The lowest is the default.
using Choices = uint32_t;

template <class... Value>
constexpr Choices any_of(Value... values) {
  return ((1U << values) | ...);
}

// What formats with the same kind of scale allow.
struct Scaling {
  ScaleType scale_type;
  Choices blocks;
  Choices roundings;
  Choices layouts;
};

constexpr Choices kGroups = any_of(PDLQ_BLOCK_1X128, PDLQ_BLOCK_1X64, PDLQ_BLOCK_1X32);
constexpr Choices kFloatLayouts =
    any_of(PDLQ_LAYOUT_ROW_MAJOR, PDLQ_LAYOUT_ROW_MAJOR_4, PDLQ_LAYOUT_COL_MAJOR_4, PDLQ_LAYOUT_COL_MAJOR);

constexpr Scaling kFloatScaled = {
    ScaleType::kFloat32, kGroups | any_of(PDLQ_BLOCK_128X128, PDLQ_BLOCK_ROW, PDLQ_BLOCK_TENSOR),
    any_of(PDLQ_ROUNDING_NONE, PDLQ_ROUNDING_UP), kFloatLayouts | any_of(PDLQ_LAYOUT_PACKED_UE8M0)};
constexpr Scaling kGrouped = {ScaleType::kFloat32, kGroups, any_of(PDLQ_ROUNDING_NONE), kFloatLayouts};
constexpr Scaling kMx = {ScaleType::kE8m0, any_of(PDLQ_BLOCK_1X32),
                         any_of(PDLQ_ROUNDING_UP, PDLQ_ROUNDING_FLOOR),
                         any_of(PDLQ_LAYOUT_ROW_MAJOR, PDLQ_LAYOUT_PACKED_UE8M0, PDLQ_LAYOUT_SWIZZLED_128X4)};
constexpr Scaling kMxOrEven = {kMx.scale_type, kMx.blocks, kMx.roundings | any_of(PDLQ_ROUNDING_EVEN),
                               kMx.layouts};
constexpr Scaling kNv = {ScaleType::kE4m3, any_of(PDLQ_BLOCK_1X16, PDLQ_BLOCK_16X16),
                         any_of(PDLQ_ROUNDING_NONE),
                         any_of(PDLQ_LAYOUT_ROW_MAJOR, PDLQ_LAYOUT_SWIZZLED_128X4)};

struct Format {
  const char* name;
  Element element;
  Scaling scaling;
  // The blocks that allow each of these.
  Choices asymmetric = 0;
  Choices scale_search = 0;
  Choices hadamard = 0;
};

// Indexed by PDLQ_FORMAT_*.
constexpr auto kFormats = std::to_array<Format>({
    {"fp8", Element::kE4m3, kFloatScaled},
    {"fp8_e5m2", Element::kE5m2, kFloatScaled},
    {"int8", Element::kInt8, kFloatScaled, any_of(PDLQ_BLOCK_ROW)},
    {"mxfp8", Element::kE4m3, kMx},
    {"mxfp8_e5m2", Element::kE5m2, kMx},
    {"mxfp4", Element::kE2m1, kMxOrEven},
    {"nvfp4", Element::kE2m1, kNv, 0, any_of(PDLQ_BLOCK_1X16), any_of(PDLQ_BLOCK_1X16)},
    {"int4", Element::kInt4, kGrouped, kGroups, kGroups},
});

// The pairings in which a peer library has a rule of its own.
struct Preset {
  int numerics;
  int format;
  Choices blocks;
  Formula formula;
};

constexpr auto kPresets = std::to_array<Preset>({
    {PDLQ_NUMERICS_VLLM, PDLQ_FORMAT_FP8, kGroups, Formula::kVllmBlock},
    {PDLQ_NUMERICS_VLLM, PDLQ_FORMAT_FP8, any_of(PDLQ_BLOCK_ROW), Formula::kVllmRow},
    {PDLQ_NUMERICS_VLLM, PDLQ_FORMAT_FP8, any_of(PDLQ_BLOCK_TENSOR), Formula::kVllmTensor},
    {PDLQ_NUMERICS_VLLM, PDLQ_FORMAT_INT8, any_of(PDLQ_BLOCK_ROW), Formula::kVllmInt8},
    {PDLQ_NUMERICS_DEEPGEMM, PDLQ_FORMAT_FP8, any_of(PDLQ_BLOCK_1X128, PDLQ_BLOCK_128X128),
     Formula::kDeepGemm},
});

// Indexed by PDLQ_BLOCK_*, as are its names.
constexpr auto kBlocks = std::to_array<Shifts>(
    {{}, {0, 7}, {7, 7}, {0, 6}, {0, kWholeShift}, {kWholeShift, kWholeShift}, {0, 5}, {0, 4}, {4, 4}});
constexpr std::array kBlockNames = {"default", "1x128", "128x128", "1x64", "row",
                                    "tensor",  "1x32",  "1x16",    "16x16"};
constexpr std::array kNumericsNames = {"te", "vllm", "deepgemm"};
constexpr std::array kRoundingNames = {"default", "none", "up", "floor", "even"};
constexpr std::array kLayouts = {Layout::kRowMajor,    Layout::kRowMajor4,     Layout::kColMajor4,
                                 Layout::kPackedUe8m0, Layout::kSwizzled128x4, Layout::kColMajor};
constexpr std::array kLayoutNames = {"row_major",    "row_major_4",    "col_major_4",
                                     "packed_ue8m0", "swizzled_128x4", "col_major"};
constexpr std::array kTransposedNames = {"no", "also", "only"};
constexpr std::array kNonfiniteNames = {"propagate", "saturate"};
constexpr std::array kPrologueNames = {"none", "swiglu", "rmsnorm", "geglu", "relu2", "swiglu_backward"};
constexpr std::array kRoundNames = {"nearest", "stochastic"};
constexpr std::array kSwitchNames = {"no", "yes"};
constexpr auto kFormatNames = [] {
  std::array<const char*, kFormats.size()> names{};
  std::ranges::transform(kFormats, names.begin(), &Format::name);
  return names;
}();

// Empty for a field that there is not.
std::span<const char* const> names_of(std::string_view field) {
  if (field == "format") return kFormatNames;
  if (field == "block") return kBlockNames;
  if (field == "numerics") return kNumericsNames;
  if (field == "scale_rounding") return kRoundingNames;
  if (field == "layout") return kLayoutNames;
  if (field == "transposed") return kTransposedNames;
  if (field == "nonfinite") return kNonfiniteNames;
  if (field == "prologue") return kPrologueNames;
  if (field == "rounding") return kRoundNames;
  if (field == "hadamard" || field == "asymmetric" || field == "scale_search") return kSwitchNames;
  return {};
}

// One field of the options, known to hold one of its values.
class Option {
 public:
  Option(const char* field, int value) : field_(field), value_(value), names_(names_of(field)) {
    if (option_name(field, value) == nullptr) {
      Fields("options").refuse(field, value, formatted("from 0 to {} ({})", names_.size() - 1, list(~0U)));
    }
  }

  [[nodiscard]] int value() const { return value_; }
  [[nodiscard]] std::string text() const {
    return formatted("{} {}", field_, names_[static_cast<size_t>(value_)]);
  }

  void default_to_first(Choices choices) {
    if (value_ == 0) value_ = std::countr_zero(choices);
  }

  void restrict_to(Choices choices, const std::string& because_of) const {
    if ((choices & any_of(value_)) != 0) return;
    throw Error(PDLQ_ERROR_UNSUPPORTED, formatted("{} does not go with {}, which allows {}: {}", text(),
                                                  because_of, field_, list(choices)));
  }

 private:
  [[nodiscard]] std::string list(Choices choices) const {
    std::string joined;
    for (size_t value = 0; value < names_.size(); ++value) {
      if ((choices & any_of(value)) != 0) joined.append(joined.empty() ? "" : ", ").append(names_[value]);
    }
    return joined;
  }

  const char* field_;
  int value_;
  std::span<const char* const> names_;
};

Formula preset_formula(const Option& numerics, const Option& format, const Option& block) {
  Choices formats = 0;
  Choices blocks = 0;
  Formula formula{};
  for (const Preset& preset : kPresets) {
    if (preset.numerics != numerics.value()) continue;
    formats |= any_of(preset.format);
    if (preset.format != format.value()) continue;
    blocks |= preset.blocks;
    if ((preset.blocks & any_of(block.value())) != 0) formula = preset.formula;
  }
  format.restrict_to(formats, numerics.text());
  block.restrict_to(blocks, numerics.text() + " and " + format.text());
  return formula;
}

// `blocks` are those of the format that allow the switch.
void restrict_switch(const Option& option, Choices blocks, const Option& format, const Option& block) {
  if (option.value() == 0) return;
  if (blocks == 0) option.restrict_to(any_of(0), format.text());
  block.restrict_to(blocks, option.text() + " and " + format.text());
}

int32_t pad_shift_of(int32_t pad_rows) {
  constexpr int32_t kMost = 256;
  if (pad_rows < 0 || pad_rows > kMost || std::popcount(static_cast<uint32_t>(pad_rows)) > 1)
    Fields("options").refuse("pad_rows", pad_rows, formatted("a power of two up to {}", kMost));
  return std::countr_zero(static_cast<uint32_t>(std::max(pad_rows, 1)));
}

}  // namespace

const char* option_name(std::string_view field, int value) {
  const std::span names = names_of(field);
  return value >= 0 && value < std::ssize(names) ? names[static_cast<size_t>(value)] : nullptr;
}

std::string worded(const char* text, const Recipe& recipe) {
  std::string norms;
  for (int prologue = 0; const char* name : kPrologueNames) {
    if (traits_of(static_cast<Prologue>(prologue++)).normalizes)
      norms.append(norms.empty() ? "" : " or ").append(name);
  }
  return formatted(fmt::runtime(text), fmt::arg("norms", norms),
                   fmt::arg("prologue", kPrologueNames[static_cast<size_t>(recipe.prologue)]));
}

pdlq_recipe make_recipe(const pdlq_recipe_options& options) {
  const Option format("format", options.format);
  Option block("block", options.block);
  const Option numerics("numerics", options.numerics);
  Option rounding("scale_rounding", options.scale_rounding);
  const Option layout("layout", options.layout);
  const Option transposed("transposed", options.transposed);
  const Option nonfinite("nonfinite", options.nonfinite);
  const Option prologue("prologue", options.prologue);
  const Option round("rounding", options.rounding);
  const Option hadamard("hadamard", options.hadamard);
  const Option asymmetric("asymmetric", options.asymmetric);
  const Option search("scale_search", options.scale_search);
  const int32_t pad_shift = pad_shift_of(options.pad_rows);

  const Format& row = kFormats[static_cast<size_t>(format.value())];
  const Element element = row.element;
  const Scaling& scaling = row.scaling;
  block.default_to_first(scaling.blocks);
  rounding.default_to_first(scaling.roundings);
  block.restrict_to(scaling.blocks, format.text());
  rounding.restrict_to(scaling.roundings, format.text());
  layout.restrict_to(scaling.layouts, format.text());

  const Shifts shape = kBlocks[static_cast<size_t>(block.value())];
  const Choices unpacked = scaling.layouts & ~any_of(PDLQ_LAYOUT_PACKED_UE8M0);
  if (shape.row_shift != 0) layout.restrict_to(unpacked, block.text());
  if (rounding.value() == PDLQ_ROUNDING_NONE) layout.restrict_to(unpacked, rounding.text());
  if (block.value() == PDLQ_BLOCK_ROW) transposed.restrict_to(any_of(PDLQ_TRANSPOSED_NO), block.text());
  if (traits_of(static_cast<Prologue>(prologue.value())).normalizes)
    transposed.restrict_to(any_of(PDLQ_TRANSPOSED_NO), prologue.text());

  restrict_switch(hadamard, row.hadamard, format, block);
  restrict_switch(asymmetric, row.asymmetric, format, block);
  restrict_switch(search, row.scale_search, format, block);
  if (element == Element::kInt4) transposed.restrict_to(any_of(PDLQ_TRANSPOSED_NO), format.text());
  if (element != Element::kE4m3 && element != Element::kE2m1)
    round.restrict_to(any_of(PDLQ_ROUND_NEAREST), format.text());
  if (hadamard.value() != 0) transposed.restrict_to(~any_of(PDLQ_TRANSPOSED_NO), hadamard.text());
  if (asymmetric.value() != 0) rounding.restrict_to(any_of(PDLQ_ROUNDING_NONE), asymmetric.text());
  if (search.value() != 0) {
    transposed.restrict_to(any_of(PDLQ_TRANSPOSED_NO), search.text());
    round.restrict_to(any_of(PDLQ_ROUND_NEAREST), search.text());
  }
  const Formula own_formula = rounding.value() == PDLQ_ROUNDING_EVEN ? Formula::kEven : Formula::kTe;

  pdlq_recipe made = {options, {}};
  made.options.block = block.value();
  made.options.scale_rounding = rounding.value();
  made.options.pad_rows = 1 << pad_shift;
  made.recipe = {
      .element = element,
      .rule = {.type = scaling.scale_type,
               .formula = numerics.value() == PDLQ_NUMERICS_TE ? own_formula
                                                               : preset_formula(numerics, format, block),
               .largest = traits_of(element).largest,
               .inverse_largest = traits_of(element).inverse_largest,
               .rounds_up = rounding.value() == PDLQ_ROUNDING_UP ? 1 : 0},
      .block = shape,
      .layout = kLayouts[static_cast<size_t>(layout.value())],
      .transposed = static_cast<Transposed>(transposed.value()),
      .prologue = static_cast<Prologue>(prologue.value()),
      .saturates = nonfinite.value(),
      .pad_shift = pad_shift,
      .stochastic = round.value(),
      .hadamard = hadamard.value(),
      .affine = asymmetric.value(),
      .searches = search.value(),
  };
  made.operands = operand_names(made.recipe);
  return made;
}

}  // namespace pdlq
