//! Text in and text out, over the engine of rushlight's C API. `runtime/api/chat.h` is the interface.

mod api;
mod chat;
mod control_tokens;
mod engine;
mod error;
mod record;
mod reply;
mod sandbox;
mod template;
mod to_json;
mod vocabulary;
