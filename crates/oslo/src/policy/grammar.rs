//! The text of a rule: checks joined by `not`, `and` and `or`, which bind in that order, and parentheses.

use std::{iter, vec};

use super::check::{Check, quoted};

/// Parentheses and `not` inside each other.
const DEEPEST: usize = 32;

type Words<'a> = iter::Peekable<vec::IntoIter<&'a str>>;

/// Reads a rule. The empty one allows everyone.
pub fn parse(text: &str) -> Result<Check, String> {
    if text.is_empty() {
        return Ok(Check::Always(true));
    }
    let mut words = words(text).into_iter().peekable();
    let check = alternatives(&mut words, 0)?;
    match words.next() {
        None => Ok(check),
        Some(")") => Err("a closing parenthesis has no opening one".to_owned()),
        Some(word) => Err(format!("expected `and` or `or` before {}", quoted(word))),
    }
}

/// Parentheses count only at the ends of a word, since `%(name)s` has its own.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for word in text.split_whitespace() {
        let opened = word.trim_start_matches('(');
        let bare = opened.trim_end_matches(')');
        words.extend(iter::repeat_n("(", word.len() - opened.len()));
        words.extend(Some(bare).filter(|bare| !bare.is_empty()));
        words.extend(iter::repeat_n(")", opened.len() - bare.len()));
    }
    words
}

fn take(words: &mut Words, wanted: &str) -> bool {
    words.next_if(|word| word.eq_ignore_ascii_case(wanted)).is_some()
}

fn alternatives(words: &mut Words, depth: usize) -> Result<Check, String> {
    let mut any = Vec::new();
    loop {
        let mut all = vec![operand(words, depth)?];
        while take(words, "and") {
            all.push(operand(words, depth)?);
        }
        any.push(Check::all(all));
        if !take(words, "or") {
            return Ok(Check::any(any));
        }
    }
}

fn operand(words: &mut Words, depth: usize) -> Result<Check, String> {
    if depth > DEEPEST {
        return Err(format!("it is nested more than {DEEPEST} deep"));
    }
    if take(words, "not") {
        return Ok(Check::Not(Box::new(operand(words, depth + 1)?)));
    }
    if take(words, "(") {
        let inner = alternatives(words, depth + 1)?;
        return match words.next() {
            Some(")") => Ok(inner),
            Some(word) => Err(format!("expected `and`, `or` or `)` before {}", quoted(word))),
            None => Err("a parenthesis is not closed".to_owned()),
        };
    }
    match words.next() {
        None => Err("it ends where a check is expected".to_owned()),
        Some(word) if ['"', '\''].iter().any(|&quote| word.starts_with(quote) && word.ends_with(quote)) => {
            Err(format!("{} is quoted text, not a check", quoted(word)))
        }
        Some(word) => Check::single(word),
    }
}
