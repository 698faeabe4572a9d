use std::ffi::c_int;
use std::fmt::Display;

/// A `rushlight_status`.
pub type Status = c_int;
pub type Result<T> = std::result::Result<T, Error>;

pub const OK: Status = 0;
const INTERNAL: Status = 1;
const INVALID_ARGUMENT: Status = 4;
const INVALID_PROGRAM: Status = 9;

#[derive(Clone, Debug)]
pub struct Error {
    pub status: Status,
    pub message: String,
}

impl Error {
    pub fn internal(message: impl Display) -> Self {
        Self { status: INTERNAL, message: message.to_string() }
    }

    pub fn invalid_argument(message: impl Display) -> Self {
        Self { status: INVALID_ARGUMENT, message: message.to_string() }
    }

    pub fn invalid_program(message: impl Display) -> Self {
        Self { status: INVALID_PROGRAM, message: message.to_string() }
    }
}
