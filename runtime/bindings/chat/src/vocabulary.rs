//! Between text and token ids, with the file's tokenizer.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};

use serde_json::Value;
use tokenizers::{DecodeOptions, EncodeOptions, Tokenizer};

use crate::error::{Error, Result};

/// A token that is looked for in a text before that is split.
#[derive(Clone, Copy)]
pub struct Added {
    pub id: u32,
    /// Decoding leaves it out.
    pub is_special: bool,
}

pub struct Vocabulary {
    json: String,
    tokenizer: Tokenizer,
    pub added: BTreeMap<String, Added>,
}

fn damaged(error: impl Display) -> Error {
    Error::invalid_program(format!("the file's tokenizer is damaged: {error}"))
}

/// The library allocates a table up to the largest id, and aborts the process if that fails.
fn check_ids(json: &str) -> Result<()> {
    const LARGEST_ID: u64 = 1 << 24;
    let spec: Value = serde_json::from_str(json).map_err(damaged)?;
    let mut ids = spec["model"]["vocab"].as_object().into_iter().flat_map(|ids| ids.values());
    match ids.find(|id| id.as_u64().is_none_or(|id| id > LARGEST_ID)) {
        Some(id) => Err(damaged(format!("expected ids of up to {LARGEST_ID}, got {id}"))),
        None => Ok(()),
    }
}

impl Vocabulary {
    pub fn parse(json: Vec<u8>) -> Result<Self> {
        let json = String::from_utf8(json).map_err(damaged)?;
        check_ids(&json)?;
        let tokenizer = tokenizers::from_str(&json).map_err(damaged)?;
        let added = tokenizer
            .get_added_vocabulary()
            .get_added_tokens_decoder()
            .map(|(id, token)| (token.content, Added { id, is_special: token.special }))
            .collect();
        Ok(Self { json, tokenizer, added })
    }

    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let whole = EncodeOptions::default().without_padding().without_truncation();
        let mut tokens = Vec::new();
        self.tokenizer
            .encode_into(text, &whole.with_add_special_tokens(add_special_tokens), &mut tokens)
            .map_err(damaged)?;
        Ok(tokens.into_iter().map(u32::from).collect())
    }

    pub fn decode(&self, ids: &[u32], spells_special: bool) -> Result<String> {
        self.tokenizer.decode(ids, &DecodeOptions::default().with_skip_special_tokens(!spells_special)).map_err(damaged)
    }

    /// The characters that are pieces of the model. Text has no other way to spell them.
    pub fn letters(&self) -> HashSet<String> {
        self.tokenizer.get_vocab(false).map(|(piece, _)| piece).filter(|piece| piece.chars().count() == 1).collect()
    }

    /// A vocabulary with the same ids, in which these added tokens have names that no text holds; and the names.
    pub fn with_secret_names(&self, tokens: &BTreeSet<String>) -> Result<(Self, HashMap<String, String>)> {
        let secret = RandomState::new();
        let name = |token| format!("<{:016x}{:016x}>", secret.hash_one((0, token)), secret.hash_one((1, token)));
        let names: HashMap<_, _> = tokens.iter().map(|token| (token.clone(), name(token))).collect();
        let mut spec: Value = serde_json::from_str(&self.json).map_err(damaged)?;
        spec["post_processor"] = Value::Null;
        for added in list_at(&mut spec, "added_tokens") {
            if rename(&mut added["content"], &names) {
                added["normalized"] = false.into();
            }
        }
        rename_pieces(&mut spec["model"], &names);
        Ok((Self::parse(spec.to_string().into_bytes())?, names))
    }
}

fn list_at<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn rename(piece: &mut Value, names: &HashMap<String, String>) -> bool {
    piece.as_str().and_then(|text| names.get(text)).map(|name| *piece = name.as_str().into()).is_some()
}

/// An added token can also be a piece of the model, which would then make it from plain text.
fn rename_pieces(model: &mut Value, names: &HashMap<String, String>) {
    if let Some(Value::Object(ids)) = model.get_mut("vocab") {
        for (token, name) in names {
            if let Some(id) = ids.swap_remove(token) {
                ids.insert(name.clone(), id);
            }
        }
    }
    let scored = list_at(model, "vocab").filter_map(|piece_and_score| piece_and_score.get_mut(0));
    for piece in scored {
        rename(piece, names);
    }
    if let Some(unknown) = model.get_mut("unk_token") {
        rename(unknown, names);
    }
    if let Some(Value::Array(merges)) = model.get_mut("merges") {
        merges.retain(|pair| {
            let [left, right] = [0, 1].map(|side| pair[side].as_str().unwrap_or_default());
            ![left, right, &[left, right].concat()].iter().any(|piece| names.contains_key(*piece))
        });
    }
}
