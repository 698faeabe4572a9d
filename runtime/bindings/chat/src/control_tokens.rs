//! Turns a conversation into token ids, in which only the template's control tokens are control tokens.
//!
//! The rule is that of `text/chat.py`. The template runs a second time, on a conversation in which no control token
//! can start. Those that are left in that text are the template's, and the same places in the true text are all that
//! may become control tokens. An earlier answer keeps its markup, such as `<think>`, which the model wrote as tokens.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::record::Record;
use crate::template::{Conversation, Template};
use crate::vocabulary::Vocabulary;

/// Templates refuse some roles, and some orders.
const SAMPLE_ROLES: [&[&str]; 4] =
    [&["user"], &["system", "user"], &["user", "assistant", "user"], &["user", "assistant", "tool"]];

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn is_sign(letter: char) -> bool {
    !is_word(letter) && !letter.is_whitespace()
}

/// One of `items` that occurs more often there than in `others`.
fn excess<T: Copy + Eq + Hash>(mut items: impl Iterator<Item = T>, others: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = HashMap::<T, isize>::new();
    others.for_each(|item| *counts.entry(item).or_default() += 1);
    items.find(|&item| *counts.entry(item).and_modify(|count| *count -= 1).or_insert(-1) < 0)
}

struct TokenSet {
    tokens: BTreeSet<String>,
    finder: AhoCorasick,
    longest: usize,
    /// The signs that a token can start with, and the strings in which such a sign is left alone.
    openers: HashSet<char>,
    spared: Vec<String>,
}

impl TokenSet {
    fn new(tokens: &[String], spared: &[String]) -> Result<Self> {
        let mut set = Self {
            tokens: tokens.iter().cloned().collect(),
            finder: AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(tokens)
                .map_err(Error::internal)?,
            longest: tokens.iter().map(String::len).max().unwrap_or(0),
            openers: tokens.iter().filter_map(|token| token.chars().next()).filter(|&first| is_sign(first)).collect(),
            spared: Vec::new(),
        };
        let is_spared = |text: &&String| text.starts_with(|first| set.openers.contains(&first)) && !set.begins(text);
        set.spared = spared.iter().filter(is_spared).cloned().collect();
        Ok(set)
    }

    /// Whether a longer token starts with the text.
    fn begins(&self, text: &str) -> bool {
        use std::ops::Bound::{Excluded, Unbounded};
        self.tokens.range::<str, _>((Excluded(text), Unbounded)).next().is_some_and(|token| token.starts_with(text))
    }

    fn places<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.finder.find_iter(text).map(|found| found.range())
    }

    fn found_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        self.places(text).map(|place| &text[place])
    }

    /// Text of the same length, in which no token starts. A template that deletes text can close the gap after any
    /// sign that opens a token, so `all_openers` spoils those too.
    fn spoil_text(&self, text: &str, all_openers: bool) -> String {
        let mut starts = HashSet::new();
        let mut from = 0;
        while let Some(found) = self.finder.find(&text.as_bytes()[from..]) {
            starts.insert(from + found.start());
            from += found.start() + 1;
        }
        let end = text.trim_end().len();
        let mut spoiled = String::with_capacity(text.len());
        for (at, letter) in text.char_indices() {
            // The next string could finish what this one begins.
            let is_unfinished = |tail: &str| self.begins(tail) && !tail.chars().all(char::is_alphanumeric);
            let is_spared = || self.spared.iter().any(|spared| text[at..].starts_with(spared));
            if starts.contains(&at)
                || (at < end && end - at < self.longest && is_unfinished(&text[at..end]))
                || (all_openers && self.openers.contains(&letter) && !is_spared())
            {
                // Neither JSON nor repr escapes these.
                spoiled += &if letter == '~' { "^" } else { "~" }.repeat(letter.len_utf8());
            } else {
                spoiled.push(letter);
            }
        }
        spoiled
    }

    fn spoil(&self, value: &Value, all_openers: bool) -> Value {
        match value {
            Value::String(text) => self.spoil_text(text, all_openers).into(),
            Value::Array(items) => items.iter().map(|item| self.spoil(item, all_openers)).collect(),
            Value::Object(fields) => self.spoil_fields(fields, all_openers).into(),
            _ => value.clone(),
        }
    }

    /// A template has to recognize the names of fields and roles, even in a vocabulary where they are tokens.
    fn spoil_fields(&self, fields: &Map<String, Value>, all_openers: bool) -> Map<String, Value> {
        let name =
            |text: &str| if text.chars().all(is_word) { text.into() } else { self.spoil_text(text, all_openers) };
        let item = |key: &str, value: &Value| match value {
            Value::String(role) if key == "role" => name(role).into(),
            _ => self.spoil(value, all_openers),
        };
        fields.iter().map(|(key, value)| (name(key), item(key, value))).collect()
    }
}

pub struct ChatEncoder {
    template: Template,
    /// Special tokens, stop tokens, and the markup that the template writes, such as `<tool_call>`.
    control: TokenSet,
    /// Those that stay text even in an answer.
    reserved: TokenSet,
    renamed: OnceLock<Result<(Vocabulary, HashMap<String, String>)>>,
}

impl ChatEncoder {
    pub fn new(source: &str, record: &Record, vocabulary: &Vocabulary) -> Result<Self> {
        let template = Template::new(source, record.special_tokens.clone())?;
        // It may put tokens together, as in '<|' + role + '|>'.
        let samples = SAMPLE_ROLES.iter().filter_map(|roles| {
            let messages = roles.iter().map(|role| json!({"role": role, "content": ""})).collect();
            template.render(&Conversation { messages, ..Conversation::default() }).ok()
        });
        let known = template.literals.iter().cloned().chain(samples).collect::<Vec<_>>().join("\0");

        let (letters, mut control, mut reserved) = (vocabulary.letters(), Vec::new(), Vec::new());
        for (token, added) in vocabulary.added.iter().filter(|(token, _)| !letters.contains(*token)) {
            if added.is_special || record.control_tokens.contains(token) || record.stop_tokens.contains(&added.id) {
                reserved.push(token.clone());
                control.push(token.clone());
            } else if token.contains(is_sign) && known.contains(token) {
                control.push(token.clone());
            }
        }
        // Both spare the strings that the template may be looking for.
        let reserved = TokenSet::new(&reserved, &[&template.literals[..], &control].concat())?;
        let control = TokenSet::new(&control, &template.literals)?;
        Ok(Self { template, control, reserved, renamed: OnceLock::new() })
    }

    pub fn encode(&self, conversation: &Conversation, vocabulary: &Vocabulary) -> Result<Vec<u32>> {
        let text = self.template.render(conversation)?;
        let ids = vocabulary.encode(&text, false)?;
        let written = self.written_by_template(conversation, &text)?;
        // A tokenizer that normalizes can also find a token that the text does not spell.
        let id_of = |token: &str| vocabulary.added[token].id;
        let control_ids: HashSet<u32> = self.control.tokens.iter().map(|token| id_of(token)).collect();
        let found = ids.iter().copied().filter(|id| control_ids.contains(id));
        let only_written = self.control.places(&text).eq(written.iter().cloned());
        if only_written && excess(found, self.control.found_in(&text).map(id_of)).is_none() {
            return Ok(ids);
        }
        let renamed = self.renamed.get_or_init(|| vocabulary.with_secret_names(&self.control.tokens));
        let (vocabulary, names) = renamed.as_ref().map_err(Error::clone)?;
        let (mut marked, mut end) = (String::new(), 0);
        for place in written {
            marked.extend([&text[end..place.start], &names[&text[place.clone()]]]);
            end = place.end;
        }
        vocabulary.encode(&(marked + &text[end..]), false)
    }

    fn written_by_template(&self, conversation: &Conversation, text: &str) -> Result<Vec<Range<usize>>> {
        let without_openers = self.render_spoiled(conversation, text, true)?;
        if let Some(written) = self.shared_tokens(text, &without_openers) {
            return Ok(written);
        }
        // The template acts on some of those signs, so its tokens have moved and can only be counted.
        let without_tokens = self.render_spoiled(conversation, text, false)?;
        let written = self.shared_tokens(text, &without_tokens).ok_or_else(|| self.why_not_text(conversation, text))?;
        match excess(self.control.found_in(&without_tokens), self.control.found_in(&without_openers)) {
            Some(token) => Err(Error::invalid_argument(format!(
                "the chat template makes the control token {token} out of a message's text"
            ))),
            None => Ok(written),
        }
    }

    fn kept_as_text(&self, message: &Value) -> &TokenSet {
        if message["role"] == "assistant" { &self.reserved } else { &self.control }
    }

    fn render_spoiled(&self, conversation: &Conversation, text: &str, all_openers: bool) -> Result<String> {
        let spoil = |message| self.kept_as_text(message).spoil(message, all_openers);
        let spoiled = Conversation {
            messages: conversation.messages.iter().map(spoil).collect(),
            tools: self.control.spoil(&conversation.tools, all_openers),
            variables: self.control.spoil_fields(&conversation.variables, all_openers),
            continues: conversation.continues,
        };
        if spoiled == *conversation { Ok(text.into()) } else { self.template.render(&spoiled) }
    }

    /// The control tokens of `other`, unless `text` does not have them in the same places.
    fn shared_tokens(&self, text: &str, other: &str) -> Option<Vec<Range<usize>>> {
        let places: Vec<_> = self.control.places(other).collect();
        let is_shared = |place: &Range<usize>| text.get(place.clone()) == other.get(place.clone());
        (text.len() == other.len() && places.iter().all(is_shared)).then_some(places)
    }

    fn why_not_text(&self, conversation: &Conversation, text: &str) -> Error {
        let culprit = conversation.messages.iter().enumerate().find_map(|(index, message)| {
            let (tokens, json) = (self.kept_as_text(message), message.to_string());
            let token = tokens.found_in(&json).next()?;
            let mut changed = conversation.clone();
            changed.messages[index] = tokens.spoil(message, false);
            let has_moved = self.shared_tokens(text, &self.template.render(&changed).ok()?).is_none();
            has_moved.then(|| format!("message {index} holds a control token, such as {token},"))
        });
        let culprit = culprit.as_deref().unwrap_or("the conversation holds a part of a control token");
        Error::invalid_argument(format!("{culprit} that can't stay text, since the chat template acts on it"))
    }
}
