//! Finds the images that Kubernetes manifests name, by rules that know no vendor. `docs/charts.md` gives the rules.
//!
//! This file walks the documents. `place` and `key` say what a string's surroundings suggest, and `shape` decides.

mod key;
mod mention;
mod overrides;
mod place;
mod shape;
mod split;
mod strings;
#[cfg(test)]
mod tests;
mod words;

pub use mention::{Finding, Mention, Spelling};
pub use place::object_label;

use super::limits::STRING_NESTING;
use super::yaml::{self, Allowance, Error, Node, Text};
use base64::{Engine, prelude::BASE64_STANDARD};
use key::{Hint, Key};
use place::Place;
use serde_json::Value;
use split::{Around, Field, Outer};
use std::collections::HashSet;

const IN_BASE64: (&str, &str) = ("it is in the base64 of a Secret's `data`", "move that key to `stringData`");

#[derive(Default)]
pub struct Search {
    /// In the order in which they are written.
    pub mentions: Vec<Mention>,
    /// Whether any document is more than a string.
    pub has_objects: bool,
    /// Those that have a `kind`. Of the kinds that are not wanted, it has nothing but that.
    pub objects: Vec<Value>,
}

/// It keeps the objects whose kind `is_wanted`.
pub fn search(text: &str, is_wanted: fn(&str) -> bool) -> Result<Search, Error> {
    let mut search = in_documents(text, &Place::default(), &mut Allowance::default(), is_wanted)?;
    // A hub is no longer in doubt once a name has been joined with it.
    let is_image = |mention: &Mention| matches!(mention.finding, Finding::Image(..));
    let starts = HashSet::<_>::from_iter(search.mentions.iter().filter(|own| is_image(own)).map(|own| own.start));
    search.mentions.retain(|own| is_image(own) || !starts.contains(&own.start));
    search.mentions.sort_by_key(|mention| mention.start);
    Ok(search)
}

fn in_documents(
    text: &str,
    place: &Place,
    allowance: &mut Allowance,
    is_wanted: fn(&str) -> bool,
) -> Result<Search, Error> {
    let mut search = Search::default();
    yaml::documents(text, place.depth, allowance, &mut |document, allowance| {
        // Some releases of helm print where they have pulled a chart from before its manifests.
        if document.text().is_some() || (document.get("Pulled").is_some() && document.get("kind").is_none()) {
            return Ok(());
        }
        search.has_objects = true;
        let items = if let Some(Node::List(items)) = document.get("items") { &items[..] } else { &[] };
        for (object, kind) in items.iter().chain([&document]).filter_map(|own| Some((own, own.value_of("kind")?))) {
            search.objects.push(if is_wanted(kind) {
                yaml::to_json(object)
            } else {
                serde_json::json!({"kind": kind})
            });
        }
        Walk { mentions: &mut search.mentions, allowance }.node(&document, place, &Outer::default())
    })?;
    Ok(search)
}

struct Walk<'a> {
    mentions: &'a mut Vec<Mention>,
    allowance: &'a mut Allowance,
}

impl Walk<'_> {
    fn node<'a>(&mut self, node: &'a Node<'a>, place: &Place, outer: &Outer<'a>) -> Result<(), Error> {
        match node {
            Node::Text(text) => self.text(text, place),
            Node::List(items) => self.list(items, place, outer),
            Node::Map(_) if place.is_override => {
                self.mentions.extend(overrides::in_map(node, place));
                Ok(())
            }
            Node::Map(entries) => self.map(node, entries, &place.within(node), outer),
        }
    }

    fn map<'a>(
        &mut self,
        map: &'a Node<'a>,
        entries: &'a [(Text<'a>, Node<'a>)],
        place: &Place,
        outer: &Outer<'a>,
    ) -> Result<(), Error> {
        let is_foreign = |(key, _): &(Text, Node)| Key::of(key.value()).is_about_other_packages();
        // Beside `newName` or `newTag`, `name` is what is to be replaced.
        let is_replacement =
            place.hint >= Hint::Named && ["newName", "newTag"].iter().any(|key| map.get(key).is_some());
        // Charts keep what all their images share in `global`.
        let global = map.get("global").into_iter().flat_map(|own| [Some(own), own.get("image")]).flatten();
        let outer = &outer.clone().within(global.chain([map]).flat_map(fields_of));
        let around = Around {
            hint: if map.get("pullPolicy").is_some() && map.get("image").is_none() {
                place.hint.max(Hint::Named)
            } else {
                place.hint
            },
            outer,
            is_container: place.is_container(map),
            is_values: place.is_values,
            is_list_item: place.is_list_item,
            is_other_package: place.is_other_package || map.get("tag").is_some() && entries.iter().any(is_foreign),
        };
        let mut taken =
            self.splits(fields_of(map).filter(|field| !is_replacement || field.key != "name"), &around, place);
        taken.extend(self.artifact(map, place));

        let label = label_of(map);
        for (key, value) in entries {
            if key.value().contains(':') {
                self.text(key, &place.doubted("it is a key"))?;
            }
            let below = match (key.value(), label) {
                _ if value.text().is_some_and(|text| taken.contains(&text.site)) => None,
                ("data", _) if place.is_secret && map.get("kind").is_some() => {
                    fields_of(value).try_for_each(|field| self.encoded(&field, value, place))?;
                    None
                }
                ("name", _) if is_replacement => Some(place.doubted("another field replaces it, or its tag")),
                ("value" | "default", Some(label)) => Some(place.setting(label)),
                (key, _) => place.below(key, map),
            };
            below.map_or(Ok(()), |below| self.node(value, &below, outer))?;
        }
        Ok(())
    }

    fn list<'a>(&mut self, items: &'a [Node<'a>], place: &Place, outer: &Outer<'a>) -> Result<(), Error> {
        let flags = [None].into_iter().chain(items.iter().map(|item| item.text().map(Text::value)));
        let with_flags = || items.iter().zip(flags.clone().map(|flag| flag.filter(|flag| words::is_flag(flag))));
        let settings = || with_flags().filter(|_| !place.is_override).filter_map(|(item, flag)| setting(item, flag));
        let around = Around {
            hint: Hint::None,
            outer: &outer.clone().within(settings()),
            is_container: false,
            is_values: place.is_values,
            is_list_item: true,
            is_other_package: false,
        };
        let taken = self.splits(settings(), &around, place);

        let place = place.item();
        for (item, flag) in with_flags() {
            match flag.filter(|_| item.text().is_some()) {
                _ if setting(item, flag).is_some_and(|field| taken.contains(&field.text.site)) => {}
                Some(flag) => self.node(item, &place.setting(flag), outer)?,
                None => self.node(item, &place, outer)?,
            }
        }
        Ok(())
    }

    /// Gives the sites of the strings that are now accounted for.
    fn splits<'a>(
        &mut self,
        fields: impl Iterator<Item = Field<'a>>,
        around: &Around<'a>,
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

    /// For a registry's URL whose version is in a `ref` beside it. Gives the site of the URL.
    fn artifact(&mut self, map: &Node, place: &Place) -> Option<usize> {
        let (url, version) = (map.get("url")?.text()?, map.get("ref")?);
        let version = version
            .value_of("digest")
            .map(|own| format!("@{own}"))
            .or(version.value_of("tag").map(|own| format!(":{own}")))?;
        let finding = Finding::Doubt(format!("{}{version}", url.value().strip_prefix("oci://")?));
        let reason = "it is an artifact in a registry, which a controller may fetch".into();
        self.mentions.push(Mention { start: url.site, object: place.object.clone(), reason, finding });
        Some(url.site)
    }

    /// For one key of a Secret's `data`. Only a certain name gets out of it.
    fn encoded(&mut self, field: &Field, data: &Node, place: &Place) -> Result<(), Error> {
        let decoded = BASE64_STANDARD
            .decode(field.value().replace(['\n', '\r'], ""))
            .ok()
            .and_then(|own| String::from_utf8(own).ok());
        let (Some(decoded), Some(below), mut found) = (decoded, place.below(field.key, data), Vec::new()) else {
            return Ok(());
        };
        let outcome = Walk { mentions: &mut found, allowance: self.allowance }.text(&Text::alone(&decoded), &below);
        outcome.map_err(|(Error::Limit { message, .. } | Error::Syntax { message, .. })| Error::Limit {
            offset: field.text.site,
            message,
        })?;
        for Mention { finding, .. } in found {
            let finding = match finding {
                Finding::Image(name, spelling) => {
                    Finding::Image(name, Spelling { obstacle: Some(IN_BASE64), ..spelling })
                }
                Finding::Doubt(_) => Finding::Doubt("(not shown)".into()),
                Finding::HostAndPath(..) => continue,
            };
            self.mentions.push(Mention {
                start: field.text.site,
                object: place.object.clone(),
                reason: IN_BASE64.0.into(),
                finding,
            });
        }
        Ok(())
    }

    fn text(&mut self, text: &Text, place: &Place) -> Result<(), Error> {
        let value = text.value().trim();
        let may_be_document = value.contains('\n') || value.starts_with(['{', '[']);
        let nested = (may_be_document && place.nesting < STRING_NESTING)
            .then(|| in_documents(text.value(), &place.nested(), self.allowance, |_| false));
        let mut mentions = match nested {
            Some(Ok(Search { mentions, has_objects: true, .. })) => mentions,
            Some(Err(Error::Limit { message, .. })) => return Err(Error::Limit { offset: text.site, message }),
            _ if place.is_override => Vec::from_iter(overrides::in_text(text, place)),
            _ => strings::in_text(text, place),
        };
        mention::lift(&mut mentions, &text.scalar);
        self.mentions.append(&mut mentions);
        Ok(())
    }
}

/// The keys of a mapping whose values are strings.
fn fields_of<'a>(map: &'a Node<'a>) -> impl Iterator<Item = Field<'a>> {
    let entries = if let Node::Map(entries) = map { &entries[..] } else { &[] };
    entries.iter().filter_map(|(key, value)| Some(Field::new(key.value(), value.text()?, 0)))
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
