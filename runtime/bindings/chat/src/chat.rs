//! A conversation with one model.

use std::ffi::c_void;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::control_tokens::ChatEncoder;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::record::Record;
use crate::reply::{Reply, Stops};
use crate::template::Conversation;
use crate::vocabulary::Vocabulary;

/// Templates know a model's reasoning by several names. The first that a message has is the one that counts.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];
/// The template is given these by other means.
const TAKEN_NAMES: [&str; 3] = ["messages", "tools", "add_generation_prompt"];

/// Its clones share what was read from the file.
#[derive(Clone)]
pub struct Chat {
    engine: Engine,
    record: Arc<Record>,
    vocabulary: Arc<Vocabulary>,
    /// None if the model has no such template.
    encoder: Option<Arc<ChatEncoder>>,
    tool_encoder: Option<Arc<ChatEncoder>>,
    conversation: Conversation,
    stops: Stops,
    prompt: Vec<u32>,
}

fn is_empty(list: &Value) -> bool {
    list.is_null() || list.as_array().is_some_and(Vec::is_empty)
}

impl Chat {
    pub fn new(engine: Engine) -> Result<Self> {
        let entries = engine.metadata(c"rushlight.text").zip(engine.metadata(c"rushlight.tokenizer"));
        let (record, tokenizer) = entries.ok_or_else(|| Error::invalid_program("the file has no tokenizer"))?;
        let (record, vocabulary) = (Record::parse(record)?, Vocabulary::parse(tokenizer.into())?);
        let encoder_of = |source: &str| {
            (!source.is_empty()).then(|| ChatEncoder::new(source, &record, &vocabulary).map(Arc::new)).transpose()
        };
        Ok(Self {
            engine,
            encoder: encoder_of(&record.chat_template)?,
            tool_encoder: encoder_of(&record.tool_template)?,
            stops: Stops::new(record.stop_strings.iter().map(String::as_str), &record.stop_tokens, &vocabulary)?,
            record: record.into(),
            vocabulary: vocabulary.into(),
            conversation: Conversation::default(),
            prompt: Vec::new(),
        })
    }

    /// A field that is null counts as absent.
    pub fn add(&mut self, message: Value) -> Result<()> {
        let (true, Value::Object(mut fields)) = (message["role"].is_string(), message) else {
            return Err(Error::invalid_argument("expected a message to be an object with a role"));
        };
        // An assistant may only call tools.
        if !fields.contains_key("content") && fields["role"] != "assistant" {
            return Err(Error::invalid_argument("expected the message to have content"));
        }
        fields.retain(|_, value| !value.is_null());
        if let Some(reasoning) = REASONING.iter().find_map(|name| fields.get(*name)).cloned() {
            fields.entry("thinking").or_insert_with(|| reasoning.clone());
            fields.insert("reasoning_content".into(), reasoning);
        }
        self.conversation.messages.push(fields.into());
        Ok(())
    }

    pub fn num_messages(&self) -> usize {
        self.conversation.messages.len()
    }

    pub fn remove(&mut self, first: usize, count: usize) -> Result<()> {
        let all = self.num_messages();
        if first > all || count > all - first {
            return Err(Error::invalid_argument(format!("can't remove {count} messages from {first} on, of {all}")));
        }
        self.conversation.messages.drain(first..first + count);
        Ok(())
    }

    pub fn set_tools(&mut self, tools: Value) -> Result<()> {
        if !tools.is_null() && !tools.as_array().is_some_and(|tools| tools.iter().all(Value::is_object)) {
            return Err(Error::invalid_argument("expected the tools to be an array of objects"));
        }
        self.conversation.tools = if is_empty(&tools) { Value::Null } else { tools };
        Ok(())
    }

    pub fn set_variables(&mut self, variables: Value) -> Result<()> {
        let variables = match variables {
            Value::Null => Map::new(),
            Value::Object(variables) => variables,
            _ => return Err(Error::invalid_argument("expected the variables to be an object")),
        };
        if let Some(name) = TAKEN_NAMES.iter().find(|name| variables.contains_key(**name)) {
            return Err(Error::invalid_argument(format!("the template's variable {name} is not the caller's to set")));
        }
        self.conversation.variables = variables;
        Ok(())
    }

    pub fn set_stops(&mut self, stops: &[&str]) -> Result<()> {
        let all = self.record.stop_strings.iter().map(String::as_str).chain(stops.iter().copied());
        self.stops = Stops::new(all, &self.record.stop_tokens, &self.vocabulary)?;
        Ok(())
    }

    pub fn tokenize(&mut self) -> Result<&[u32]> {
        let is_begun =
            |last: &Value| last["role"] == "assistant" && !last["content"].is_null() && is_empty(&last["tool_calls"]);
        self.conversation.continues =
            self.conversation.messages.last().is_some_and(is_begun) && !self.record.has_encoder;
        let Conversation { messages, tools, variables, .. } = &self.conversation;
        let encoder = self.tool_encoder.as_ref().filter(|_| !tools.is_null()).or(self.encoder.as_ref());
        self.prompt = match (encoder, &messages[..]) {
            (_, []) => return Err(Error::invalid_argument("the chat has no message")),
            (Some(encoder), _) => encoder.encode(&self.conversation, &self.vocabulary)?,
            (None, [only]) if only["content"].is_string() && tools.is_null() && variables.is_empty() => {
                self.vocabulary.encode(only["content"].as_str().unwrap_or_default(), true)?
            }
            (None, _) => {
                let advice = "give it one message, with the text to continue, and no tools or variables";
                return Err(Error::invalid_argument(format!("this model has no chat template: {advice}")));
            }
        };
        Ok(&self.prompt)
    }

    /// # Safety
    /// `request` must be null, or point to a `rushlight_request`.
    pub unsafe fn reply(&mut self, request: *const c_void) -> Result<Reply> {
        self.tokenize()?;
        let stream = unsafe { self.engine.start(&self.prompt, request) }?;
        let continues = self.conversation.continues || (self.encoder.is_none() && !self.record.has_encoder);
        let earlier = if continues { self.prompt.clone() } else { Vec::new() };
        Ok(Reply::new(stream, self.vocabulary.clone(), self.stops.clone(), earlier, !self.conversation.tools.is_null()))
    }
}
