//! Finds the images that Kubernetes manifests name, by rules that know no vendor. `docs/charts.md` gives the rules.
//!
//! This file walks the documents. `place` and `key` say what a string's surroundings suggest, and `shape` decides.

mod key;
mod mention;
mod place;
mod shape;
mod split;
mod strings;
#[cfg(test)]
mod tests;
mod words;

pub use mention::{Finding, Mention, Spelling};

use super::limits::STRING_NESTING;
use super::yaml::{self, Allowance, Error, Node, Text};
use key::{Hint, Key};
use place::Place;
use split::{Around, Field};
use std::collections::HashSet;

pub struct Search {
    /// In the order in which they are written.
    pub mentions: Vec<Mention>,
    /// Whether any document is more than a string.
    pub has_objects: bool,
}

pub fn search(text: &str) -> Result<Search, Error> {
    let mut search = in_documents(text, &Place::default(), &mut Allowance::default())?;
    search.mentions.sort_by_key(|mention| mention.start);
    Ok(search)
}

fn in_documents(text: &str, place: &Place, allowance: &mut Allowance) -> Result<Search, Error> {
    let (mut mentions, mut has_objects) = (Vec::new(), false);
    yaml::documents(text, place.depth, allowance, &mut |document, allowance| {
        if document.text().is_some() {
            return Ok(());
        }
        has_objects = true;
        Walk { mentions: &mut mentions, allowance }.node(&document, place)
    })?;
    Ok(Search { mentions, has_objects })
}

struct Walk<'a> {
    mentions: &'a mut Vec<Mention>,
    allowance: &'a mut Allowance,
}

impl Walk<'_> {
    fn node(&mut self, node: &Node, place: &Place) -> Result<(), Error> {
        match node {
            Node::Text(text) => self.text(text, place),
            Node::List(items) => self.list(items, place),
            Node::Map(entries) => self.map(node, entries, &place.within(node)),
        }
    }

    fn map(&mut self, map: &Node, entries: &[(Text, Node)], place: &Place) -> Result<(), Error> {
        let is_foreign = |(key, _): &(Text, Node)| Key::of(key.value()).is_about_other_packages();
        let fields = entries.iter().filter_map(|(key, value)| Some(Field::new(key.value(), value.text()?, 0)));
        // Beside `newName` or `newTag`, `name` is what is to be replaced.
        let is_replacement =
            place.hint >= Hint::Named && ["newName", "newTag"].iter().any(|key| map.get(key).is_some());
        let is_other_package = place.is_other_package || map.get("tag").is_some() && entries.iter().any(is_foreign);
        let around = Around { hint: place.hint, is_list_item: place.is_list_item, is_other_package };
        let taken = self.splits(fields.filter(|field| !is_replacement || field.key != "name"), &around, place);

        for (key, value) in entries {
            if key.value().contains(':') {
                self.text(key, &place.doubted("it is a key"))?;
            }
            let below = match (key.value(), label_of(map)) {
                _ if value.text().is_some_and(|text| taken.contains(&text.site)) => None,
                ("name", _) if is_replacement => Some(place.doubted("another field replaces it, or its tag")),
                ("value" | "default", Some(label)) => Some(place.setting(label)),
                (key, _) => place.below(key, map),
            };
            below.map_or(Ok(()), |below| self.node(value, &below))?;
        }
        Ok(())
    }

    fn list(&mut self, items: &[Node], place: &Place) -> Result<(), Error> {
        let flags = [None].into_iter().chain(items.iter().map(|item| item.text().map(Text::value)));
        let with_flags = || items.iter().zip(flags.clone().map(|flag| flag.filter(|flag| words::is_flag(flag))));
        let around = Around { hint: Hint::None, is_list_item: true, is_other_package: false };
        let taken = self.splits(with_flags().filter_map(|(item, flag)| setting(item, flag)), &around, place);

        let place = place.item();
        for (item, flag) in with_flags() {
            match flag.filter(|_| item.text().is_some()) {
                _ if setting(item, flag).is_some_and(|field| taken.contains(&field.text.site)) => {}
                Some(flag) => self.node(item, &place.setting(flag))?,
                None => self.node(item, &place)?,
            }
        }
        Ok(())
    }

    /// Gives the sites of the strings that are now accounted for.
    fn splits<'a>(
        &mut self,
        fields: impl Iterator<Item = Field<'a>>,
        around: &Around,
        place: &Place,
    ) -> HashSet<usize> {
        let mut taken = HashSet::new();
        for split in split::find(fields, around) {
            let Some(mention) = strings::in_split(&split, place) else { continue };
            // One of the fields may be a whole name, beside an unrelated `registry`.
            let is_malformed =
                split.doubt.is_none() && place.doubt.is_none() && matches!(mention.finding, Finding::Doubt(_));
            if !is_malformed || split.tag.is_some() {
                taken.extend(split.fields().map(|field| field.text.site));
            }
            self.mentions.push(mention);
        }
        taken
    }

    fn text(&mut self, text: &Text, place: &Place) -> Result<(), Error> {
        let value = text.value().trim();
        let may_be_document = value.contains('\n') || value.starts_with(['{', '[']);
        let nested = (may_be_document && place.nesting < STRING_NESTING)
            .then(|| in_documents(text.value(), &place.nested(), self.allowance));
        let mut mentions = match nested {
            Some(Ok(Search { mentions, has_objects: true })) => mentions,
            Some(Err(Error::Limit { message, .. })) => return Err(Error::Limit { offset: text.site, message }),
            _ => strings::in_text(text, place),
        };
        mention::lift(&mut mentions, &text.scalar);
        self.mentions.append(&mut mentions);
        Ok(())
    }
}

/// What the `value` of a variable, a parameter or a patch is the value of.
fn label_of<'a>(map: &'a Node) -> Option<&'a str> {
    ["name", "key", "path"].iter().find_map(|key| map.value_of(key))
}

/// A list's item as a key and a value: `--key=value`, `--key` and then `value`, or a variable.
fn setting<'a>(item: &'a Node<'a>, flag: Option<&'a str>) -> Option<Field<'a>> {
    let Some(text) = item.text() else {
        return Some(Field::new(item.value_of("name")?, item.get("value")?.text()?, 0));
    };
    match text.value().split_once('=') {
        Some((key, _)) => (!key.contains(char::is_whitespace)).then(|| Field::new(key, text, key.len() + 1)),
        None => Some(Field::new(flag.filter(|_| !words::is_flag(text.value()))?, text, 0)),
    }
}
