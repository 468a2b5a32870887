//! A policy file: a map from names to rules, in YAML or JSON.

use std::{collections::HashMap, str::Chars};

use yaml_rust2::{
    parser::{Event, Parser},
    scanner::TScalarStyle,
};

use super::{check::Check, grammar::parse};

/// The most that references to anchors may add to a file, in bytes.
const MOST_REPEATED: usize = 1 << 20;

/// One rule of a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Such as `create_network`.
    pub name: String,
    /// Of the name, counted from 1.
    pub line: usize,
    /// The rule on one line, for people: URLs have no password and no query.
    pub shown: String,
    /// The rule, or why it does not parse.
    pub check: Result<Check, String>,
}

/// Why a file is not a map from names to rules.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct SyntaxError {
    /// Counted from 1.
    pub line: usize,
    /// It does not quote the line.
    pub reason: String,
}

/// The rules of a file, in its order. A file may be empty, or hold only comments.
pub fn read_entries(bytes: &[u8]) -> Result<Vec<Entry>, SyntaxError> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    // The parser takes this character for the end of the file.
    if let Some((before, _)) = text.split_once('\0') {
        let line = before.matches('\n').count() + 1;
        return Err(SyntaxError { line, reason: "it has a zero byte; save the file as UTF-8".to_owned() });
    }
    Reader { parser: Parser::new_from_str(&text), line: 1, anchors: HashMap::new(), repeated: 0 }.document()
}

#[derive(Clone)]
enum Node {
    /// Nothing, `null`, or a `!` without quotes, which is a tag to YAML. oslo.policy would allow everyone.
    Missing,
    Text(String),
    List(Vec<Node>),
}

struct Reader<'a> {
    parser: Parser<Chars<'a>>,
    line: usize,
    anchors: HashMap<usize, Node>,
    repeated: usize,
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Vec<Entry>, SyntaxError> {
        let mut entries = None;
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(entries.unwrap_or_default()),
                Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
                Event::Scalar(text, TScalarStyle::Plain, ..) if is_null(&text) => {}
                _ if entries.is_some() => return Err(self.refusal("a second YAML document begins here")),
                Event::MappingStart(..) => entries = Some(self.entries()?),
                _ => return Err(self.refusal("expected lines such as \"create_network\": \"role:admin\"")),
            }
        }
    }

    fn entries(&mut self) -> Result<Vec<Entry>, SyntaxError> {
        let mut entries = Vec::new();
        loop {
            let name = match self.next()? {
                Event::MappingEnd => return Ok(entries),
                Event::Scalar(name, ..) if name.contains('\u{fffd}') => return Err(self.refusal("it is not UTF-8")),
                Event::Scalar(name, ..) => name,
                _ => return Err(self.refusal("expected the name of a rule")),
            };
            let (line, event) = (self.line, self.next()?);
            let node = self.node(event, 0)?;
            entries.push(Entry { name, line, shown: shown(&node), check: check(&node) });
        }
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Node, SyntaxError> {
        let (node, anchor) = match event {
            Event::Scalar(text, ..) if text.contains('\u{fffd}') => return Err(self.refusal("it is not UTF-8")),
            Event::Scalar(_, _, anchor, Some(tag)) if tag.suffix != "str" => (Node::Missing, anchor),
            Event::Scalar(text, TScalarStyle::Plain, anchor, _) if is_null(&text) => (Node::Missing, anchor),
            Event::Scalar(text, _, anchor, _) => (Node::Text(text), anchor),
            Event::SequenceStart(anchor, _) if depth < 2 => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        Event::SequenceEnd => break (Node::List(items), anchor),
                        event => items.push(self.node(event, depth + 1)?),
                    }
                }
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned().unwrap_or(Node::Missing);
                self.repeated += size(&node);
                if self.repeated > MOST_REPEATED || depth + height(&node) > 2 {
                    return Err(self.refusal("references to anchors make the rules too large"));
                }
                return Ok(node);
            }
            _ => return Err(self.refusal("a rule must be text, or a list of lists of checks")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn next(&mut self) -> Result<Event, SyntaxError> {
        let (event, marker) = self.parser.next_token().map_err(|error| SyntaxError {
            line: error.marker().line(),
            reason: format!("it is neither YAML nor JSON: {}", error.info()),
        })?;
        self.line = marker.line();
        Ok(event)
    }

    fn refusal(&self, reason: &str) -> SyntaxError {
        SyntaxError { line: self.line, reason: reason.to_owned() }
    }
}

fn is_null(plain: &str) -> bool {
    ["", "~", "null", "Null", "NULL"].contains(&plain)
}

fn size(node: &Node) -> usize {
    1 + match node {
        Node::Missing => 0,
        Node::Text(text) => text.len(),
        Node::List(items) => items.iter().map(size).sum(),
    }
}

fn height(node: &Node) -> usize {
    if let Node::List(items) = node { 1 + items.iter().map(height).max().unwrap_or(0) } else { 0 }
}

fn check(node: &Node) -> Result<Check, String> {
    let single = |node: &Node| match node {
        Node::Text(word) if !word.contains(char::is_whitespace) => Check::single(word),
        _ => Err("each item of a list must be a single check".to_owned()),
    };
    let items = match node {
        Node::Missing => {
            return Err("it has no rule; write \"@\" to allow or \"!\" to deny, with the quotes".to_owned());
        }
        Node::Text(text) => return parse(text),
        Node::List(items) if items.is_empty() => return Ok(Check::Always(true)),
        Node::List(items) => items,
    };
    // The old form: any of the inner lists, each with all of its checks.
    let mut any = Vec::new();
    for item in items {
        match item {
            Node::List(all) if all.is_empty() => {}
            Node::List(all) => any.push(Check::all(all.iter().map(single).collect::<Result<_, _>>()?)),
            _ => any.push(single(item)?),
        }
    }
    Ok(Check::any(any))
}

fn shown(node: &Node) -> String {
    match node {
        Node::Missing => String::new(),
        Node::Text(text) if text.is_empty() => "@".to_owned(),
        Node::Text(text) => Vec::from_iter(text.split_whitespace().map(masked)).join(" "),
        Node::List(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(shown)).join(", "))
        }
    }
}

fn masked(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let mut rest = rest.rsplit_once('@').map_or_else(|| rest.to_owned(), |(_, place)| format!("****@{place}"));
    if let Some(query) = rest.find('?') {
        let end = rest.trim_end_matches(')').len();
        rest.replace_range(query + 1..end, "****");
    }
    format!("{scheme}://{rest}")
}
