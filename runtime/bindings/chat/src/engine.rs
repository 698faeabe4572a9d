//! What this library calls of `rushlight.h`. It knows the layout of no struct.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;

use crate::error::{Error, OK, Result, Status};

unsafe extern "C" {
    fn rushlight_error() -> *const c_char;
    fn rushlight_set_error(message: *const c_char);
    fn rushlight_engine_metadata(engine: *const c_void, key: *const c_char) -> *const c_char;
    fn rushlight_engine_start(
        engine: *mut c_void,
        prompt: *const u32,
        length: usize,
        request: *const c_void,
        stream: *mut *mut c_void,
    ) -> Status;
    fn rushlight_stream_next(stream: *mut c_void, timeout: f64, token: *mut i32) -> Status;
    fn rushlight_stream_stop(stream: *mut c_void);
    fn rushlight_stream_free(stream: *mut c_void);
}

/// Without its zeros, at the first of which C would stop reading.
pub fn to_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// Has `rushlight_error` give the message.
pub fn report(error: &Error) -> Status {
    unsafe { rushlight_set_error(to_c_string(&error.message).as_ptr()) };
    error.status
}

fn check(status: Status) -> Result<()> {
    if status == OK {
        return Ok(());
    }
    Err(Error { status, message: unsafe { CStr::from_ptr(rushlight_error()) }.to_string_lossy().into_owned() })
}

/// The caller's `rushlight_engine`.
#[derive(Clone, Copy)]
pub struct Engine(*mut c_void);

impl Engine {
    /// # Safety
    /// The engine must outlast the result, and its copies.
    pub unsafe fn new(engine: *mut c_void) -> Self {
        Self(engine)
    }

    pub fn metadata(&self, key: &CStr) -> Option<&[u8]> {
        let value = unsafe { rushlight_engine_metadata(self.0, key.as_ptr()) };
        (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) }.to_bytes())
    }

    /// # Safety
    /// `request` must be null, or point to a `rushlight_request`.
    pub unsafe fn start(&self, prompt: &[u32], request: *const c_void) -> Result<Stream> {
        let mut stream = ptr::null_mut();
        check(unsafe { rushlight_engine_start(self.0, prompt.as_ptr(), prompt.len(), request, &mut stream) })?;
        Ok(Stream(stream))
    }
}

/// A `rushlight_stream` of our own.
pub struct Stream(*mut c_void);

impl Stream {
    pub fn next_token(&mut self, timeout: f64) -> Result<Option<u32>> {
        let mut token = -1;
        check(unsafe { rushlight_stream_next(self.0, timeout, &mut token) })?;
        Ok(token.try_into().ok())
    }

    pub fn stop(&mut self) {
        unsafe { rushlight_stream_stop(self.0) }
    }

    pub fn as_ptr(&self) -> *const c_void {
        self.0
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        unsafe { rushlight_stream_free(self.0) }
    }
}
