//! Builds documents from the parser's events. Aliases and merge keys are resolved, within limits.

use crate::limits::{ALIAS_BYTES, DEPTH, NODE_BYTES};
use granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};
use serde::de::IgnoredAny;
use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone)]
pub enum Node<'a> {
    Text(Text<'a>),
    List(Rc<[Node<'a>]>),
    /// Each key is there once.
    Map(Rc<[(Text<'a>, Node<'a>)]>),
}

/// One use of a scalar: the scalar itself, or an alias of it.
#[derive(Clone)]
pub struct Text<'a> {
    pub scalar: Rc<Scalar<'a>>,
    /// Where this use is written.
    pub site: usize,
}

pub struct Scalar<'a> {
    pub value: Cow<'a, str>,
    pub style: ScalarStyle,
    /// As it is written, with its quotes and escapes.
    pub written: &'a str,
    pub start: usize,
    /// One, and one more for each alias.
    pub uses: Cell<usize>,
    /// It stands between `{}` or `[]`.
    pub is_in_flow: bool,
    /// It is a key, and has overruled the same key earlier in its mapping.
    pub is_repeated: Cell<bool>,
}

pub enum Error {
    Syntax { offset: usize, message: String },
    Limit { offset: usize, message: String },
}

/// What a file's aliases may still stand for.
pub struct Allowance(usize);

impl Default for Allowance {
    fn default() -> Self {
        Self(ALIAS_BYTES)
    }
}

impl<'a> Node<'a> {
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(own, _)| own.value() == key).map(|(_, value)| value)
    }

    pub fn text(&self) -> Option<&Text<'a>> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn value_of(&self, key: &str) -> Option<&str> {
        Some(self.get(key)?.text()?.value())
    }
}

impl<'a> Scalar<'a> {
    fn new(value: Cow<'a, str>, style: ScalarStyle, written: &'a str, start: usize, is_in_flow: bool) -> Rc<Self> {
        Self { value, style, written, start, uses: Cell::new(1), is_in_flow, is_repeated: Cell::new(false) }.into()
    }
}

impl<'a> Text<'a> {
    /// For text that is part of no document.
    pub fn alone(text: &'a str) -> Self {
        Self { scalar: Scalar::new(text.into(), ScalarStyle::Plain, text, 0, false), site: 0 }
    }

    /// A null is empty.
    pub fn value(&self) -> &str {
        match &*self.scalar.value {
            "~" | "null" | "Null" | "NULL" if self.scalar.style == ScalarStyle::Plain => "",
            value => value,
        }
    }
}

/// Hands each document to `take` as it ends, so that only one is in memory. `depth` is that of the string it is in.
pub fn documents<'a>(
    text: &'a str,
    depth: usize,
    allowance: &mut Allowance,
    take: &mut dyn FnMut(Node<'a>, &mut Allowance) -> Result<(), Error>,
) -> Result<(), Error> {
    let whole = 0..text.len();
    for part in json_stream(text).unwrap_or(vec![whole]) {
        let options = granit_parser::options! { emit_comments: false };
        let mut builder = Builder { text, base: part.start, depth, open: Vec::new(), anchors: HashMap::new() };
        for event in Parser::new_from_str_with_options(&text[part.clone()], options) {
            let (event, span) = event.map_err(|error| Error::Syntax {
                offset: part.start + error.marker().byte_offset().unwrap_or_default(),
                message: error.info(),
            })?;
            if let Some(document) = builder.take(event, span, allowance)? {
                take(document, allowance)?;
            }
        }
    }
    Ok(())
}

/// kubectl takes JSON objects one after another, as jq prints them. That is not YAML, but each of them is.
fn json_stream(text: &str) -> Option<Vec<Range<usize>>> {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut parts = Vec::new();
    while let Some(rest) = Some(text[objects.byte_offset()..].trim_start()).filter(|rest| !rest.is_empty()) {
        rest.starts_with('{').then(|| objects.next()?.ok())??;
        parts.push(text.len() - rest.len()..objects.byte_offset());
    }
    Some(parts)
}

/// A node with what it amounts to once its aliases are written out.
#[derive(Clone)]
struct Measured<'a> {
    node: Node<'a>,
    bytes: usize,
    height: usize,
}

struct Open<'a> {
    anchor: usize,
    is_flow: bool,
    children: Vec<Node<'a>>,
    bytes: usize,
    height: usize,
}

struct Builder<'a> {
    text: &'a str,
    /// Where in `text` the parser began.
    base: usize,
    depth: usize,
    open: Vec<Open<'a>>,
    anchors: HashMap<usize, Measured<'a>>,
}

impl<'a> Builder<'a> {
    /// Gives a document when one is complete.
    fn take(&mut self, event: Event<'a>, span: Span, allowance: &mut Allowance) -> Result<Option<Node<'a>>, Error> {
        let range = span.byte_range().unwrap_or_default();
        let (offset, end) = (self.base + range.start, self.base + range.end);
        let (done, anchor) = match event {
            Event::Scalar(value, style, anchor, _) => {
                let (bytes, written) = (NODE_BYTES + value.len(), self.text.get(offset..end).unwrap_or_default());
                let scalar =
                    Scalar::new(value, style, written, offset, self.open.last().is_some_and(|own| own.is_flow));
                (Measured { node: Node::Text(Text { scalar, site: offset }), bytes, height: 0 }, anchor)
            }
            Event::Alias(anchor) => (self.alias(anchor, offset, allowance)?, 0),
            Event::SequenceStart(style, anchor, _) | Event::MappingStart(style, anchor, _) => {
                self.open.push(Open {
                    anchor,
                    is_flow: style == StructureStyle::Flow,
                    children: Vec::new(),
                    bytes: NODE_BYTES,
                    height: 1,
                });
                return self.check_depth(0, offset).map(|()| None);
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { anchor, children, bytes, height, .. }) = self.open.pop() else { return Ok(None) };
                let node = if event == Event::SequenceEnd { Node::List(children.into()) } else { map_of(&children) };
                (Measured { node, bytes, height }, anchor)
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, done.clone());
        }
        let Some(parent) = self.open.last_mut() else {
            self.anchors.clear();
            return Ok(Some(done.node));
        };
        (parent.bytes, parent.height) = (parent.bytes + done.bytes, parent.height.max(done.height + 1));
        parent.children.push(done.node);
        Ok(None)
    }

    fn alias(&self, anchor: usize, offset: usize, allowance: &mut Allowance) -> Result<Measured<'a>, Error> {
        let circular = || Error::Syntax { offset, message: "an alias stands inside its own anchor".into() };
        let mut target = self.anchors.get(&anchor).cloned().ok_or_else(circular)?;
        allowance.0 = allowance.0.checked_sub(target.bytes).ok_or_else(|| Error::Limit {
            offset,
            message: format!("its aliases stand for more than the limit of {} MiB", ALIAS_BYTES >> 20),
        })?;
        self.check_depth(target.height, offset)?;
        if let Node::Text(text) = &mut target.node {
            text.scalar.uses.update(|uses| uses + 1);
            text.site = offset;
        }
        Ok(target)
    }

    fn check_depth(&self, more: usize, offset: usize) -> Result<(), Error> {
        if self.depth + self.open.len() + more <= DEPTH {
            return Ok(());
        }
        Err(Error::Limit { offset, message: format!("it is nested deeper than the limit of {DEPTH}") })
    }
}

/// Of two equal keys the last counts, as for kubectl. What `<<` merges in only fills gaps.
fn map_of<'a>(children: &[Node<'a>]) -> Node<'a> {
    let pairs = children.as_chunks().0.iter().filter_map(|[key, value]| Some((key.text()?, value)));
    let (merges, own): (Vec<_>, Vec<_>) = pairs.partition(|(key, _)| key.scalar.written == "<<");
    let merged = merges.into_iter().flat_map(|(_, value)| match value {
        Node::List(maps) => maps,
        single => std::slice::from_ref(single),
    });
    let merged = merged.flat_map(|map| if let Node::Map(entries) = map { &entries[..] } else { &[] });
    let mut seen = HashSet::new();
    own.iter().filter(|(key, _)| !seen.insert(key.value())).for_each(|(key, _)| key.scalar.is_repeated.set(true));
    seen.clear();
    let all = own.into_iter().rev().chain(merged.map(|(key, value)| (key, value)));
    Node::Map(
        all.filter(|(key, _)| seen.insert(key.value())).map(|(key, value)| (key.clone(), value.clone())).collect(),
    )
}
