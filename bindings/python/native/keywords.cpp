#include "keywords.h"

#include "library.h"

namespace pdlq::python {
namespace {

struct Constant {
  const char* name;
  uint32_t value;
};

constexpr auto kFlags = std::to_array<Constant>({{"no_pdl", PDLQ_FLAG_NO_PDL},
                                                 {"trigger_last", PDLQ_FLAG_TRIGGER_LAST},
                                                 {"skip_sync", PDLQ_FLAG_SKIP_SYNC},
                                                 {"check", PDLQ_FLAG_CHECK}});
constexpr auto kSchedules = std::to_array<Constant>({{"auto", PDLQ_SCHEDULE_AUTO},
                                                     {"serial", PDLQ_SCHEDULE_SERIAL},
                                                     {"chain", PDLQ_SCHEDULE_CHAIN},
                                                     {"fused", PDLQ_SCHEDULE_FUSED}});

// Empty for what is no string.
std::string_view letters_of(PyObject* object) {
  if (!PyUnicode_Check(object)) return {};
  Py_ssize_t size = 0;
  const char* letters = PyUnicode_AsUTF8AndSize(object, &size);
  if (letters == nullptr) throw Raised{};
  return {letters, static_cast<size_t>(size)};
}

std::string names_of(const auto& constants, const char* quote = "") {
  std::string names;
  for (const Constant& constant : constants)
    names += text(names.empty() ? "" : ", ", quote, constant.name, quote);
  return names;
}

[[noreturn]] void refuse_keyword(std::string_view name, const std::string& others) {
  const std::string message =
      text("unexpected keyword argument '", name, "'; allowed: ", others, names_of(kFlags));
  PyErr_SetString(PyExc_TypeError, message.c_str());
  throw Raised{};
}

bool read_flag(std::string_view name, PyObject* value, uint32_t& flags) {
  const auto* flag = std::ranges::find(kFlags, name, &Constant::name);
  if (flag != kFlags.end() && is_true(value)) flags |= flag->value;
  return flag != kFlags.end();
}

int32_t read_schedule(PyObject* value) {
  const auto* schedule = std::ranges::find(kSchedules, letters_of(value), &Constant::name);
  if (schedule == kSchedules.end())
    refuse("schedule is ", repr(value), "; allowed: ", names_of(kSchedules, "'"));
  return static_cast<int32_t>(schedule->value);
}

// Whether a group's argument is one for all of its tensors.
bool is_common(size_t key, PyObject* value) {
  if (key == kRecipe) return is_instance(value, package.recipe);
  return (key == kDtype || key == kStacked) && !is_list(value);
}

}  // namespace

Keywords::Keywords(PyObject* dict, KeySet allowed) {
  PyObject* keyword = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &keyword, &value) != 0;) {
    const std::string_view name = letters_of(keyword);
    if (const size_t key = key_named(name); (allowed >> key & 1) != 0) {
      arguments[key] = unless_none(value);
    } else if (name == "schedule") {
      options.schedule = read_schedule(value);
    } else if (name == "threads") {
      options.threads = value == Py_None ? 0 : static_cast<int32_t>(to_integer("threads", value, 32));
    } else if (!read_flag(name, value, options.flags)) {
      std::string others;
      for (size_t other = 0; other < kKeys; ++other) {
        if ((allowed >> other & 1) != 0) others += text(kKeyNames[other], ", ");
      }
      refuse_keyword(name, others + "schedule, threads, ");
    }
  }
}

uint32_t read_flags(PyObject* dict) {
  uint32_t flags = 0;
  PyObject* keyword = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &keyword, &value) != 0;) {
    if (!read_flag(letters_of(keyword), value, flags)) refuse_keyword(letters_of(keyword), "");
  }
  return flags;
}

bool is_list(PyObject* object) {
  return PyList_Check(object) || PyTuple_Check(object) ||
         (!PyUnicode_Check(object) && is_instance(object, package.sequence));
}

Columns::Columns(const Arguments& given, int64_t count, KeySet common) {
  for (size_t key = 0; key < kKeys; ++key) {
    if (given[key] == nullptr || (common >> key & 1) != 0 || is_common(key, given[key])) {
      selected_[key] = given[key];
      continue;
    }
    if (!is_list(given[key]))
      refuse(kKeyNames[key], " is a ", type_name(given[key]), "; it must be a list, one entry a tensor");
    const int64_t size = lists_.emplace_back(key, Items(given[key])).second.size();
    if (size != count)
      refuse(kKeyNames[key], " has ", size, " entries; it must have ", count, ", one a tensor");
  }
}

const Arguments& Columns::select(int64_t index) {
  for (const auto& [key, list] : lists_) selected_[key] = unless_none(list[index]);
  return selected_;
}

PyObject* Columns::whole(size_t key) const {
  const auto list = std::ranges::find(lists_, key, &std::pair<size_t, Items>::first);
  return list != lists_.end() ? list->second.tuple() : selected_[key];
}

Items members_of(PyObject* group) {
  const auto has = [&](PyObject* name) { return PyObject_HasAttr(group, name) != 0; };
  if (!PyList_Check(group) && !PyTuple_Check(group) && (has("shape"_py) || !has("__iter__"_py)))
    refuse("the group is one ", type_name(group), "; it must be a list of them");
  Items members(group);
  expect_few(members.size());
  return members;
}

void expect_few(int64_t tensors) {
  if (tensors > PDLQ_MAX_TENSORS)
    refuse("the group has ", tensors, " tensors; it must have at most PDLQ_MAX_TENSORS (", PDLQ_MAX_TENSORS,
           ")");
}

}  // namespace pdlq::python
