//! Renders a chat template as transformers does.

use std::fmt::Display;

use minijinja::machinery::{self, Token};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, Serde, Value, ValueKind};
use minijinja::{Environment, State};
use minijinja_contrib::pycompat;
use serde_json::{Map, Value as Json};

use crate::error::{Error, Result};
use crate::sandbox::{self, refusal};
use crate::to_json::to_json;

/// Shows where a message's text ends. Its space shows whether the template trims that text.
const END_OF_BEGUN: &str = "END_OF_THE_BEGUN_TEXT ";

/// All that a template is given. Each message is an object with a `role`.
#[derive(Clone, Default, PartialEq)]
pub struct Conversation {
    pub messages: Vec<Json>,
    pub tools: Json,
    pub variables: Map<String, Json>,
    /// Whether the answer goes on from the last message.
    pub continues: bool,
}

pub struct Template {
    environment: Environment<'static>,
    source: String,
    special_tokens: Map<String, Json>,
    /// Its text and its strings, without its code.
    pub literals: Vec<String>,
}

fn failure(error: impl Display) -> Error {
    Error::invalid_argument(format!("the model's chat template fails: {error}"))
}

fn call_method(
    state: &mut State,
    subject: &Value,
    method: &str,
    args: &[Value],
) -> std::result::Result<Value, minijinja::Error> {
    if let Some(text) = subject.as_str() {
        sandbox::admit_method(state, text, method, args)?;
    }
    pycompat::unknown_method_callback(state, subject, method, args)
}

fn strftime_now(layout: &str) -> std::result::Result<String, minijinja::Error> {
    sandbox::check_size(layout.len().saturating_mul(u8::MAX.into()))?; // The widest that a field can be.
    jiff::fmt::strtime::format(layout, &jiff::Zoned::now()).map_err(refusal)
}

/// Transformers' additions to Jinja, and Jinja's meanings where minijinja has others.
fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failure)?);
    environment.set_unknown_method_callback(call_method);
    environment.add_function("raise_exception", |message: Value| Err::<Value, _>(refusal(message)));
    environment.add_function("strftime_now", strftime_now);
    environment.add_filter("tojson", to_json);
    environment.add_filter("trim", |state: &mut State, text: &Value, letters: Rest<Value>| {
        call_method(state, &text.to_string().into(), "strip", &letters)
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map)
    });
    sandbox::restrict(&mut environment);
    Ok(environment)
}

impl Template {
    pub fn new(source: &str, special_tokens: Map<String, Json>) -> Result<Self> {
        sandbox::check_source(source).map_err(failure)?;
        let environment = environment()?;
        let given = source.replace("\r\n", "\n").replace('\r', "\n");
        let (mut source, mut literals, mut starts_block) = (given.clone(), Vec::new(), false);
        for token in machinery::tokenize(&given, false, environment.syntax().clone()) {
            let (token, span) = token.map_err(failure)?;
            match token {
                Token::TemplateData(text) | Token::Str(text) => literals.push(text.into()),
                Token::String(ref text) => literals.push(text.to_string()),
                // The tag marks the assistant's words for training. It is a scope, and changes no text.
                Token::Ident(name @ ("generation" | "endgeneration")) if starts_block => {
                    let place = span.start_offset as usize..span.end_offset as usize;
                    source.replace_range(place, &name.replace("generation", "with      "));
                }
                _ => {}
            }
            starts_block = matches!(token, Token::BlockStart);
        }
        Ok(Self { environment, source, special_tokens, literals })
    }

    /// The conversation, up to where the assistant's answer starts or goes on.
    pub fn render(&self, conversation: &Conversation) -> Result<String> {
        let mut messages = conversation.messages.clone();
        if conversation.continues {
            let begun = messages.last_mut().and_then(last_text);
            *begun.ok_or_else(|| Error::invalid_argument("the last message has no text to continue"))? += END_OF_BEGUN;
        }
        let mut variables = self.special_tokens.clone();
        variables.insert("documents".into(), Json::Null);
        variables.extend(conversation.variables.clone());
        variables.insert("messages".into(), messages.into());
        variables.insert("tools".into(), conversation.tools.clone());
        variables.insert("add_generation_prompt".into(), (!conversation.continues).into());
        let text = sandbox::render(&self.environment, &self.source, Serde(variables).into()).map_err(failure)?;
        if !conversation.continues {
            return Ok(text);
        }
        let (begun, rest) = text.rsplit_once(END_OF_BEGUN.trim_end()).ok_or_else(|| {
            Error::invalid_argument("the last message can't be continued, since the chat template leaves its text out")
        })?;
        Ok(if rest.starts_with(' ') { begun } else { begun.trim_end() }.into())
    }
}

/// A message's content, or the last of its parts that is text.
fn last_text(message: &mut Json) -> Option<&mut String> {
    fn text(value: &mut Json) -> Option<&mut String> {
        if let Json::String(text) = value { Some(text) } else { None }
    }
    match message.get_mut("content")? {
        Json::Array(parts) => parts.iter_mut().rev().find_map(|part| text(part.get_mut("text")?)),
        content => text(content),
    }
}
