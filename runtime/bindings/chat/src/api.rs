//! The functions of `chat.h`, which says what each pointer must be. A reference in an `Option` is a pointer that may
//! be NULL.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use serde_json::{Value, json};

use crate::chat::Chat;
use crate::engine::{self, Engine};
use crate::error::{Error, OK, Result, Status};
use crate::reply::Reply;

/// Where a result goes.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// No panic may unwind into C.
fn guarded(work: impl FnOnce() -> Result<()>) -> Status {
    let result = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(format!("the chat library panicked: {}", message.unwrap_or("it gave no reason"))))
    });
    result.map_or_else(|error| engine::report(&error), |()| OK)
}

fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid_argument(format!("`{name}` is NULL")))
}

/// Gives the caller a new object, or NULL on failure.
fn hand_over<T>(result: Out<*mut T>, name: &str, make: impl FnOnce() -> Result<T>) -> Status {
    guarded(|| {
        let result = given(result, name)?.write(ptr::null_mut());
        *result = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    let bytes = given((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }), name)?;
    bytes.to_str().map_err(|error| Error::invalid_argument(format!("`{name}` is not UTF-8: {error}")))
}

/// NULL is JSON's null.
unsafe fn parsed(pointer: *const c_char, name: &str) -> Result<Value> {
    if pointer.is_null() {
        return Ok(Value::Null);
    }
    serde_json::from_str(unsafe { text(pointer, name) }?)
        .map_err(|error| Error::invalid_argument(format!("`{name}` is not JSON: {error}")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rushlight_chat_create(engine: *mut c_void, chat: Out<*mut Chat>) -> Status {
    hand_over(chat, "chat", || {
        Chat::new(unsafe { Engine::new(given((!engine.is_null()).then_some(engine), "engine")?) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_chat_copy(chat: Option<&Chat>, other: Out<*mut Chat>) -> Status {
    hand_over(other, "other", || given(chat, "chat").cloned())
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_chat_free(_chat: Option<Box<Chat>>) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn rushlight_chat_add(
    chat: Option<&mut Chat>,
    role: *const c_char,
    content: *const c_char,
) -> Status {
    guarded(|| {
        let (role, content) = unsafe { (text(role, "role")?, text(content, "content")?) };
        given(chat, "chat")?.add(json!({"role": role, "content": content}))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rushlight_chat_add_json(chat: Option<&mut Chat>, message: *const c_char) -> Status {
    guarded(|| given(chat, "chat")?.add(unsafe { parsed(message, "message") }?))
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_chat_num_messages(chat: Option<&Chat>) -> usize {
    chat.map_or(0, Chat::num_messages)
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_chat_remove(chat: Option<&mut Chat>, first: usize, count: usize) -> Status {
    guarded(|| given(chat, "chat")?.remove(first, count))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rushlight_chat_set_tools(chat: Option<&mut Chat>, tools: *const c_char) -> Status {
    guarded(|| given(chat, "chat")?.set_tools(unsafe { parsed(tools, "tools") }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rushlight_chat_set_variables(chat: Option<&mut Chat>, variables: *const c_char) -> Status {
    guarded(|| given(chat, "chat")?.set_variables(unsafe { parsed(variables, "variables") }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rushlight_chat_set_stops(
    chat: Option<&mut Chat>,
    stops: *const *const c_char,
    count: usize,
) -> Status {
    guarded(|| {
        let listed = (!stops.is_null()).then(|| unsafe { slice::from_raw_parts(stops, count) });
        let pointers = if count == 0 { &[] } else { given(listed, "stops")? };
        let stops: Result<Vec<_>> = pointers.iter().map(|&stop| unsafe { text(stop, "stops[i]") }).collect();
        given(chat, "chat")?.set_stops(&stops?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_chat_tokenize(chat: Option<&mut Chat>, ids: Out<*const u32>, count: Out<usize>) -> Status {
    guarded(|| {
        let (ids, count) = (given(ids, "ids")?.write(ptr::null()), given(count, "count")?.write(0));
        let prompt = given(chat, "chat")?.tokenize()?;
        (*ids, *count) = (prompt.as_ptr(), prompt.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rushlight_chat_reply(
    chat: Option<&mut Chat>,
    request: *const c_void,
    reply: Out<*mut Reply>,
) -> Status {
    hand_over(reply, "reply", || unsafe { given(chat, "chat")?.reply(request) })
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_reply_next(reply: Option<&mut Reply>, timeout: f64, piece: Out<*const c_char>) -> Status {
    guarded(|| {
        let piece = given(piece, "piece")?.write(ptr::null());
        *piece = given(reply, "reply")?.next_piece(timeout)?.map_or(ptr::null(), CStr::as_ptr);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_reply_text(reply: Option<&Reply>) -> *const c_char {
    reply.map_or(ptr::null(), |reply| reply.text_with_zero().as_ptr().cast())
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_reply_stream(reply: Option<&Reply>) -> *const c_void {
    reply.map_or(ptr::null(), |reply| reply.stream.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn rushlight_reply_free(_reply: Option<Box<Reply>>) {}
