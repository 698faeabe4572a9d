//! Runs a template that is not trusted. minijinja's fuel bounds the instructions and the bytes, but not how deeply a
//! value nests, nor how often it holds one part. Printing or dropping such a value would exhaust the stack or the heap,
//! which aborts the process. So each value that a template makes is checked.

use std::fmt::Display;
use std::{mem, thread};

use indexmap::IndexMap;
use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, Token};
use minijinja::value::{Rest, Tuple, Value, ValueKind, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, filters};

const LONGEST_SOURCE: usize = 1 << 17;
/// The compiler recurses for each operator of an expression.
const MOST_TOKENS_IN_A_TAG: usize = 1 << 12;
/// One pays for an instruction, or for 64 bytes.
const FUEL: u64 = 1 << 23;
const LARGEST_VALUE: usize = 1 << 23;
const DEEPEST_VALUE: usize = 256;
/// Enough for the longest chain of `elif`. Only what is touched takes memory.
const STACK_BYTES: usize = 1 << 26;
/// What a part of a value counts for, besides its text.
const PART_BYTES: usize = 16;
/// A filter and two tests, whose names no template can spell.
const MADE: &str = "#made";
const HAS_PARTS: &str = "#parts";
const IS_DATA: &str = "#data";
const UNCACHED: u8 = !0;

pub fn refusal(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > LARGEST_VALUE {
        return Err(refusal(format!("it makes a value of more than {LARGEST_VALUE} bytes")));
    }
    Ok(())
}

pub fn check_source(source: &str) -> Result<(), Error> {
    if source.chars().count() > LONGEST_SOURCE {
        return Err(refusal(format!("it has more than {LONGEST_SOURCE} characters")));
    }
    Ok(())
}

/// Pays ahead for a method of strings whose work is the product of its operands.
pub fn admit_method(state: &State, subject: &str, method: &str, args: &[Value]) -> Result<(), Error> {
    let repeats = match method {
        "strip" | "lstrip" | "rstrip" => subject.len(),
        "format" if has_wide_field(subject) => return Err(refusal("it formats a field of a width above 99")),
        "format" => subject.matches('{').count(),
        _ => return Ok(()),
    };
    pay_for_repeats(state, repeats, args.iter())
}

fn pay_for_repeats<'a>(state: &State, repeats: usize, mut args: impl Iterator<Item = &'a Value>) -> Result<(), Error> {
    let mut size = Size::default();
    args.try_for_each(|arg| size.add(arg, 0))?;
    state.consume_fuel((repeats.saturating_mul(size.bytes) / 64) as u64)
}

/// Any number of fields can name one argument.
fn format(state: &mut State, layout: &Value, args: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    pay_for_repeats(state, layout.as_str().unwrap_or_default().matches('%').count(), args.iter().map(|arg| &**arg))?;
    filters::format(state, layout, args)
}

fn has_wide_field(layout: &str) -> bool {
    let mut specs = layout.split('}').filter_map(|part| part.rsplit_once('{')?.1.split_once(':'));
    specs.any(|(_, spec)| spec.as_bytes().windows(3).any(|three| three.iter().all(u8::is_ascii_digit)))
}

/// A part counts as often as it occurs.
#[derive(Default)]
struct Size {
    parts: usize,
    /// About the length as text.
    bytes: usize,
}

impl Size {
    fn add(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        self.parts += 1;
        self.bytes += PART_BYTES + value.as_str().map_or(0, str::len);
        check_size(self.bytes)?;
        let Some(object) = value.as_object() else { return Ok(()) };
        if depth == DEEPEST_VALUE {
            return Err(refusal(format!("it nests a value more than {DEEPEST_VALUE} deep")));
        }
        let add = |part: Value| check_is_data(&part).and_then(|()| self.add(&part, depth + 1));
        match value.kind() {
            ValueKind::Map => {
                object.try_iter_pairs().into_iter().flatten().flat_map(<[Value; 2]>::from).try_for_each(add)
            }
            _ => object.try_iter().into_iter().flatten().try_for_each(add),
        }
    }
}

/// Anything else can change after it was measured, or hides what it refers to.
fn check_is_data(value: &Value) -> Result<(), Error> {
    let is_dict = value.downcast_object_ref::<IndexMap<Value, Value>>().is_some();
    if value.as_object().is_none() || value.kind() == ValueKind::Seq || is_dict {
        return Ok(());
    }
    Err(refusal("it keeps a namespace, a loop, a macro or an iterator inside another value"))
}

/// A test, since minijinja charges a filter for the strings that pass through it.
fn has_parts(value: &Value) -> Result<bool, Error> {
    check_size(value.as_str().map_or(0, str::len)).map(|()| value.as_object().is_some())
}

fn made(state: &State, value: Value) -> Result<Value, Error> {
    let mut size = Size::default();
    size.add(&value, 0)?;
    state.consume_fuel((size.parts * PART_BYTES / 64) as u64)?;
    let is_stored =
        value.downcast_object_ref::<Vec<Value>>().is_some() || value.downcast_object_ref::<Tuple>().is_some();
    if is_stored || !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
        return Ok(value);
    }
    // Views of views would make a chain that no measure sees.
    Ok(Value::from(value.try_iter()?.collect::<Vec<_>>()))
}

/// Moves each instruction that makes or stores a value to the end, beside its check, and jumps there and back.
fn insert_checks(code: &mut Instructions) {
    use Instruction::*;
    let filter = |name| ApplyFilter(name, Some(1), UNCACHED);
    let test = |name| PerformTest(name, Some(1), UNCACHED);
    let end = code.add(Jump(u32::MAX));
    let mut next = end + 1;
    for at in 0..end {
        let Some(place) = code.get_mut(at) else { break };
        let detour = match place {
            Add | StringConcat | EndCapture | Mul | Slice | BuildList(_) | BuildTuple(_) | BuildMap(_)
            | ApplyFilter(..) | CallFunction(..) | CallMethod(..) | CallObject(_) => {
                vec![mem::replace(place, Jump(next)), DupTop, test(HAS_PARTS), JumpIfFalse(at + 1), filter(MADE)]
            }
            SetAttr(_) => vec![Swap, DupTop, test(IS_DATA), DiscardTop, Swap, mem::replace(place, Jump(next))],
            _ => continue,
        };
        for instruction in detour {
            code.add(instruction);
        }
        next = code.add(Jump(at + 1)) + 1;
    }
}

fn check_tags(environment: &Environment, source: &str) -> Result<(), Error> {
    let mut count = 0;
    for token in machinery::tokenize(source, false, environment.syntax().clone()) {
        count = if matches!(token?.0, Token::BlockStart | Token::VariableStart) { 0 } else { count + 1 };
        if count > MOST_TOKENS_IN_A_TAG {
            return Err(refusal(format!("it has a tag of more than {MOST_TOKENS_IN_A_TAG} tokens")));
        }
    }
    Ok(())
}

pub fn restrict(environment: &mut Environment) {
    environment.set_fuel(Some(FUEL));
    environment.add_filter("format", format);
    environment.add_filter(MADE, made);
    environment.add_test(HAS_PARTS, has_parts);
    environment.add_test(IS_DATA, |value: &Value| check_is_data(value).map(|()| true));
    // No chat needs these, and no check would see all that they make.
    environment.remove_global("debug");
    for name in ["chain", "pprint", "zip"] {
        environment.remove_filter(name);
    }
}

/// `environment` must have been restricted. The work is done on a thread whose stack is known to be enough.
pub fn render(environment: &Environment<'static>, source: &str, variables: Value) -> Result<String, Error> {
    let work = || {
        check_tags(environment, source)?;
        let mut compiler = CodeGenerator::new("template", source);
        compiler.compile_stmt(&machinery::parse(source, "template", environment.syntax().clone())?);
        let (mut code, blocks) = compiler.finish();
        insert_checks(&mut code);
        let mut text = String::new();
        let mut output = machinery::make_string_output(&mut text);
        machinery::eval(environment, &code, variables, &blocks, &mut output, AutoEscape::None)?;
        check_size(text.len()).map(|()| text)
    };
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).map_err(refusal)?;
        worker.join().unwrap_or_else(|_| Err(refusal("it makes minijinja panic")))
    })
}
