//! What a language model's file says of its text. The engine has checked the entry.

use serde_json::{Map, Value};

use crate::error::{Error, Result};

pub struct Record {
    /// Empty if there is none.
    pub chat_template: String,
    /// Takes its place when there are tools, unless it is empty.
    pub tool_template: String,
    /// The template's variables, such as `bos_token`.
    pub special_tokens: Map<String, Value>,
    /// Those that the tokenizer names as such.
    pub control_tokens: Vec<String>,
    pub stop_tokens: Vec<u32>,
    pub stop_strings: Vec<String>,
    pub has_encoder: bool,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn strings(list: &Value) -> Vec<String> {
    items(list).filter_map(Value::as_str).map(String::from).collect()
}

impl Record {
    pub fn parse(json: &[u8]) -> Result<Self> {
        let fields: Value = serde_json::from_slice(json)
            .map_err(|error| Error::invalid_program(format!("the file's rushlight.text entry is damaged: {error}")))?;
        Ok(Self {
            chat_template: fields["chat_template"].as_str().unwrap_or_default().into(),
            tool_template: fields["tool_template"].as_str().unwrap_or_default().into(),
            special_tokens: fields["special_tokens"].as_object().cloned().unwrap_or_default(),
            control_tokens: strings(&fields["control_tokens"]),
            stop_tokens: items(&fields["stop_tokens"]).filter_map(|id| id.as_u64()?.try_into().ok()).collect(),
            stop_strings: strings(&fields["generation"]["stop_strings"]),
            has_encoder: items(&fields["decoder_start"]).next().is_some(),
        })
    }
}
