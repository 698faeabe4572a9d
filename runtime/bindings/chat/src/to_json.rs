//! A template's `tojson`, which in transformers is Python's `json.dumps`.

use minijinja::value::{Kwargs, Value};
use serde_json::Value as Json;

use crate::sandbox::{check_size, refusal};

struct Writer {
    text: String,
    only_ascii: bool,
    indent: Option<String>,
    after_item: String,
    after_key: String,
}

pub fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let indent = match options.get::<Option<Value>>("indent")? {
        Some(width) if width.is_integer() => Some(" ".repeat(u8::try_from(width)?.into())),
        text => text.map(|text| text.to_string()),
    };
    let (after_item, after_key) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let is_set = |name| options.get::<Option<Value>>(name).map(|flag| flag.is_some_and(|flag| flag.is_true()));
    let mut json = serde_json::to_value(value).map_err(refusal)?;
    if is_set("sort_keys")? {
        json.sort_all_objects();
    }
    let mut writer = Writer { text: String::new(), only_ascii: is_set("ensure_ascii")?, indent, after_item, after_key };
    options.assert_all_used()?;
    writer.value(&json, 0)?;
    Ok(writer.text)
}

impl Writer {
    fn value(&mut self, value: &Json, depth: usize) -> Result<(), minijinja::Error> {
        match value {
            Json::Array(items) => self.items(['[', ']'], items.iter().map(|item| (None, item)), depth)?,
            Json::Object(fields) => {
                self.items(['{', '}'], fields.iter().map(|(key, item)| (Some(key), item)), depth)?
            }
            Json::String(text) => self.string(text),
            Json::Number(number) if number.is_f64() => self.real(number.as_f64().unwrap_or_default()),
            _ => self.text += &value.to_string(),
        }
        Ok(())
    }

    fn items<'a>(
        &mut self,
        brackets: [char; 2],
        items: impl ExactSizeIterator<Item = (Option<&'a String>, &'a Json)>,
        depth: usize,
    ) -> Result<(), minijinja::Error> {
        self.text.push(brackets[0]);
        let count = items.len();
        for (index, (key, item)) in items.enumerate() {
            self.new_line(depth + 1)?;
            if let Some(key) = key {
                self.string(key);
                self.text += &self.after_key;
            }
            self.value(item, depth + 1)?;
            if index + 1 < count {
                self.text += &self.after_item;
            } else {
                self.new_line(depth)?;
            }
        }
        self.text.push(brackets[1]);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) -> Result<(), minijinja::Error> {
        check_size(self.text.len() + depth * self.indent.as_ref().map_or(0, String::len))?;
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text += &indent.repeat(depth);
        }
        Ok(())
    }

    fn string(&mut self, text: &str) {
        for letter in Json::from(text).to_string().chars() {
            if self.only_ascii && letter > '~' {
                self.text.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.text.push(letter);
            }
        }
    }

    /// Rust takes an exponent where Python does, but gives it neither a plus nor two digits.
    fn real(&mut self, number: f64) {
        let text = format!("{number:?}");
        match text.split_once('e') {
            Some((digits, power)) => self.text += &format!("{digits}e{:+03}", power.parse().unwrap_or(0)),
            None => self.text += &text,
        }
    }
}
