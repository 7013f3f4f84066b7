//! Reads typed values out of a YAML tree. It notes each fault with its place and goes on, so that all are reported at once.

use super::model::Origin;
use anyhow::{Context, Result, ensure};
use ociseed_images::artifacts::file::usable_path;
use ociseed_manifests::yaml::{Node, Text, to_json};
use ociseed_registry::name::ImageName;
use std::cell::RefCell;
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Each with its offset in the text.
#[derive(Default)]
pub struct Faults(pub RefCell<Vec<(usize, String)>>);

/// A value, with what to call it and where it is.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub node: &'a Node<'a>,
    key: &'a str,
    site: usize,
    faults: &'a Faults,
}

/// Dropping it reports the keys that were not asked for.
pub struct Fields<'a> {
    pub own: Field<'a>,
    entries: &'a [(Text<'a>, Node<'a>)],
    known: RefCell<Vec<&'static str>>,
}

fn site_of(node: &Node) -> Option<usize> {
    match node {
        Node::Text(text) => Some(text.site).filter(|_| !text.value().is_empty()),
        Node::List(items) => items.iter().find_map(site_of),
        Node::Map(entries) => entries.iter().map(|(key, _)| key.site).min(),
    }
}

impl<'a> Field<'a> {
    pub fn document(node: &'a Node<'a>, faults: &'a Faults) -> Self {
        Self { node, key: "the file", site: site_of(node).unwrap_or_default(), faults }
    }

    pub fn fault<T>(self, message: impl Display) -> Option<T> {
        self.faults.0.borrow_mut().push((self.site, format!("{}: {message:#}", self.key)));
        None
    }

    pub fn parsed<T, E: Display>(self, parse: impl FnOnce(&'a str) -> Result<T, E>) -> Option<T> {
        match self.node.text().map(|own| own.value().trim()) {
            Some("") => self.fault("it is empty"),
            Some(text) => parse(text).map_or_else(|cause| self.fault(cause), Some),
            None => self.fault("expected one value, and not a list or a mapping"),
        }
    }

    pub fn text(self) -> Option<String> {
        self.parsed(|text| anyhow::Ok(text.into()))
    }

    pub fn boolean(self) -> Option<bool> {
        to_json(self.node).as_bool().or_else(|| self.fault("expected true or false"))
    }

    /// An image's, as `--images` takes it.
    pub fn reference(self) -> Option<String> {
        self.parsed(|text| {
            let reference = text.strip_prefix("docker://").or(text.strip_prefix("oci://")).unwrap_or(text);
            ImageName::full(reference).map(|_| reference.into())
        })
    }

    /// It must be there, from `folder`.
    pub fn path(self, folder: &Path) -> Option<PathBuf> {
        self.parsed(|text| existing(folder, text))
    }

    /// A URL may have one of these `schemes`.
    pub fn origin(self, folder: &Path, schemes: &[&str]) -> Option<Origin> {
        self.parsed(|text| origin(text, folder, schemes))
    }

    /// That of the file which this entry declares: the one that is `given`, or else the last part of where it is `from`.
    pub fn file_name(self, given: Option<Self>, from: Option<&Origin>) -> Option<String> {
        match given {
            Some(given) => {
                given.parsed(|text| usable_path(text).ok_or("expected a relative path with no .. and no line break"))
            }
            None => {
                let name = from?.last_part().and_then(|name| usable_path(&name));
                name.or_else(|| self.fault("`name` is missing, and its address gives none"))
            }
        }
    }

    pub fn list<T>(self, read: impl Fn(Self) -> Option<T>) -> Vec<T> {
        let Node::List(items) = self.node else {
            return self.fault("expected a list, as in [a, b]").unwrap_or_default();
        };
        items.iter().filter_map(|node| read(Self { node, site: site_of(node).unwrap_or(self.site), ..self })).collect()
    }

    /// `example` shows one.
    pub fn fields(self, example: &str) -> Option<Fields<'a>> {
        let Node::Map(entries) = self.node else { return self.fault(format!("expected a mapping, as in {example}")) };
        Some(Fields { own: self, entries, known: RefCell::default() })
    }
}

fn existing(folder: &Path, written: &str) -> Result<PathBuf> {
    let path = folder.join(written);
    path.metadata().with_context(|| format!("cannot read {}", path.display())).map(|_| path)
}

pub fn origin(text: &str, folder: &Path, schemes: &[&str]) -> Result<Origin> {
    let Some((scheme, _)) = text.split_once("://") else {
        return Ok(Origin::Path(text.into(), existing(folder, text)?));
    };
    ensure!(schemes.contains(&scheme), "expected a path, or a URL that begins with {}://", schemes.join(":// or "));
    reqwest::Url::parse(text).context("it is not a URL")?;
    Ok(Origin::Url(text.into()))
}

impl<'a> Fields<'a> {
    fn field(&self, (key, node): &'a (Text<'a>, Node<'a>)) -> Field<'a> {
        Field { node, key: key.value(), site: key.site, ..self.own }
    }

    /// One with no value counts as absent.
    pub fn get(&self, key: &'static str) -> Option<Field<'a>> {
        self.known.borrow_mut().push(key);
        let is_it =
            |(own, node): &&(Text, Node)| own.value() == key && node.text().is_none_or(|own| !own.value().is_empty());
        self.entries.iter().find(is_it).map(|entry| self.field(entry))
    }

    pub fn required(&self, key: &'static str) -> Option<Field<'a>> {
        self.get(key).or_else(|| self.own.fault(format!("`{key}` is missing")))
    }

    pub fn list<T>(&self, key: &'static str, read: impl Fn(Field<'a>) -> Option<T>) -> Vec<T> {
        self.get(key).map(|own| own.list(read)).unwrap_or_default()
    }

    /// Takes the other keys too, but for those that are `is_refused`.
    pub fn allow_others(mut self, is_refused: impl Fn(&str) -> bool) {
        self.report(is_refused);
        self.entries = &[];
    }

    fn report(&self, is_refused: impl Fn(&str) -> bool) {
        let known = self.known.borrow();
        for entry @ (key, _) in self.entries {
            if !known.contains(&key.value()) && is_refused(key.value()) {
                self.field(entry).fault::<()>(format!("there is no such key; there are {}", known.join(", ")));
            } else if key.scalar.is_repeated.get() {
                self.field(entry).fault::<()>("this key is there twice");
            }
        }
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        self.report(|_| true);
    }
}
