// No exception leaves the library: each becomes a status, and this thread's last error.
#pragma once

#include <pdlquant/pdlquant.h>

namespace pdlq {

// Call only while an exception is being handled.
pdlq_status report_exception() noexcept;

const char* last_error();

template <class Call>
pdlq_status guarded(Call call) noexcept {
  try {
    call();
    return PDLQ_OK;
  } catch (...) {
    return report_exception();
  }
}

}  // namespace pdlq
