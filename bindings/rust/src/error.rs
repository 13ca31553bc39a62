use std::ffi::{CStr, c_char};
use std::fmt;

use crate::sys;

/// A failed call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// One of `sys::PDLQ_ERROR_*`.
    pub status: sys::pdlq_status,
    /// Names the tensor, the field, its value and what is allowed.
    pub message: String,
}

/// The result of every call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Worded as the library words a fault in a lone tensor's field.
    pub(crate) fn invalid(field: &str, fault: impl fmt::Display) -> Self {
        Self { status: sys::PDLQ_ERROR_INVALID_ARGUMENT, message: format!("tensors[0].{field} {fault}") }
    }

    /// Says which member of a group is at fault.
    pub(crate) fn of_tensor(self, index: usize) -> Self {
        Self { message: self.message.replacen("tensors[0]", &format!("tensors[{index}]"), 1), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// # Safety
/// `text` is a C string.
pub(crate) unsafe fn copy_text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

pub(crate) fn check(status: sys::pdlq_status) -> Result<()> {
    if status == sys::PDLQ_OK {
        return Ok(());
    }
    // SAFETY: the text is never null, and holds until this thread's next failure.
    Err(Error { status, message: unsafe { copy_text(sys::pdlq_last_error()) } })
}
