//! Reads a stream of tokens as text: in whole characters, and up to the first stop string.

use std::ffi::{CStr, CString};
use std::mem;
use std::sync::Arc;

use crate::engine::{Stream, to_c_string};
use crate::error::{Error, Result};
use crate::vocabulary::Vocabulary;

/// What the bytes of an unfinished character decode to.
const UNFINISHED: char = char::REPLACEMENT_CHARACTER;

#[derive(Clone)]
pub struct Stops {
    /// The model's own, at which the engine stops.
    ends: Vec<u32>,
    tokens: Vec<u32>,
    strings: Vec<String>,
}

impl Stops {
    pub fn new<'a>(stops: impl Iterator<Item = &'a str>, ends: &[u32], vocabulary: &Vocabulary) -> Result<Self> {
        let mut sorted = Self { ends: ends.into(), tokens: Vec::new(), strings: Vec::new() };
        for stop in stops {
            if stop.is_empty() {
                return Err(Error::invalid_argument("a stop string is empty"));
            }
            // The text of an answer leaves special tokens out. What follows an end token is never reached.
            let special = vocabulary.added.iter().filter(|(name, added)| added.is_special && name.chars().count() > 1);
            let inside: Vec<_> = special.filter(|(name, _)| stop.contains(*name)).collect();
            let starts_with_end =
                inside.iter().any(|(name, added)| stop.starts_with(*name) && ends.contains(&added.id));
            if let Some(added) = vocabulary.added.get(stop).filter(|added| added.is_special) {
                sorted.tokens.push(added.id);
            } else if let Some((name, _)) = inside.first().filter(|_| !starts_with_end) {
                return Err(Error::invalid_argument(format!(
                    "no answer's text holds {stop:?}, since {name} is a special token: give it alone"
                )));
            }
            sorted.strings.push(stop.into());
        }
        Ok(sorted)
    }
}

pub struct Reply {
    pub stream: Stream,
    vocabulary: Arc<Vocabulary>,
    stops: Stops,
    /// Some models mark a tool's call with special tokens.
    spells_special: bool,
    /// The tokens of the last piece and those since. Whether a token starts with a space can depend on earlier ones.
    earlier: Vec<u32>,
    pending: Vec<u32>,
    /// Text that may yet become a stop string.
    held: String,
    has_ended: bool,
    piece: CString,
    /// All pieces, and a zero.
    text: Vec<u8>,
}

impl Reply {
    /// `earlier` are the tokens that the answer continues.
    pub fn new(
        stream: Stream,
        vocabulary: Arc<Vocabulary>,
        stops: Stops,
        earlier: Vec<u32>,
        spells_special: bool,
    ) -> Self {
        let (pending, held, piece) = Default::default();
        Self {
            stream,
            vocabulary,
            stops,
            spells_special,
            earlier,
            pending,
            held,
            has_ended: false,
            piece,
            text: vec![0],
        }
    }

    pub fn text_with_zero(&self) -> &[u8] {
        &self.text
    }

    pub fn next_piece(&mut self, timeout: f64) -> Result<Option<&CStr>> {
        self.piece = CString::default();
        while self.piece.is_empty() && !self.has_ended {
            let text = self.read_token(timeout)?;
            self.piece = to_c_string(&self.up_to_stop(&text));
        }
        self.text.pop();
        self.text.extend(self.piece.as_bytes_with_nul());
        Ok((!self.piece.is_empty()).then_some(&self.piece))
    }

    /// The characters that one more token completes. The library's own stream fails on bytes that are no character.
    fn read_token(&mut self, timeout: f64) -> Result<String> {
        match self.stream.next_token(timeout)? {
            None => self.has_ended = true,
            Some(token) if self.stops.tokens.contains(&token) => self.stop(),
            Some(token) if self.stops.ends.contains(&token) => return Ok(String::new()),
            Some(token) => self.pending.push(token),
        }
        let before = self.vocabulary.decode(&self.earlier, self.spells_special)?;
        let after = self.vocabulary.decode(&[&self.earlier[..], &self.pending].concat(), self.spells_special)?;
        let shared = before.chars().zip(after.chars()).take_while(|(one, other)| one == other).count();
        let text: String = after.chars().skip(shared).collect();
        if self.has_ended {
            return Ok(text.trim_end_matches(UNFINISHED).into());
        }
        if text.is_empty() || text.ends_with(UNFINISHED) {
            return Ok(String::new());
        }
        self.earlier = mem::take(&mut self.pending);
        Ok(text)
    }

    fn up_to_stop(&mut self, more: &str) -> String {
        let mut text = mem::take(&mut self.held) + more;
        let stops = &self.stops.strings;
        let begins_a_stop = |&at: &usize| stops.iter().any(|stop| stop.starts_with(&text[at..]));
        if let Some(at) = stops.iter().filter_map(|stop| text.find(stop)).min() {
            text.truncate(at);
            self.stop();
        } else if let Some(at) = text.char_indices().map(|(at, _)| at).find(begins_a_stop).filter(|_| !self.has_ended) {
            self.held = text.split_off(at);
        }
        text
    }

    fn stop(&mut self) {
        self.stream.stop();
        self.has_ended = true;
    }
}
