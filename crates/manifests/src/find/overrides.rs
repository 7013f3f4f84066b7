//! The lists that tell kustomize to replace images. The old name in one is what kustomize looks for, so it must stay.

use super::key::Hint;
use super::mention::{Finding, Mention};
use super::place::Place;
use super::split::{Field, Split};
use super::strings;
use crate::yaml::{Node, Text};
use ociseed_registry::name::Written;

const NO_NEW_NAME: (&str, &str) =
    ("its name is also the one that kustomize looks for", "add `newName` with the same name beside it");

/// `OLD=NEW:TAG` or `NAME:TAG`, as Argo CD takes them. Its offsets are places in the value of `text`.
pub fn in_text(text: &Text, place: &Place) -> Option<Mention> {
    let after_old = text.value().find('=').map(|sign| sign + 1);
    let (new, mut place) = (Field::new("", text, after_old.unwrap_or(0)), place.clone());
    place.hint = Hint::Plain;
    let mut mention = strings::at(text.value(), new.range.clone(), &place)?;
    if let (Finding::Image(_, spelling), None) = (&mut mention.finding, after_old) {
        spelling.matched = Written::parse(new.value()).ok().map(|own| own.repository.into());
    }
    Some(mention)
}

/// `name`, with `newName`, `newTag` or `digest`.
pub fn in_map(map: &Node, place: &Place) -> Option<Mention> {
    let field = |key| Some(Field::new(key, map.get(key)?.text()?, 0)).filter(|own| !own.value().is_empty());
    let (new_name, tag, digest) = (field("newName"), field("newTag"), field("digest"));
    let doubt = (tag.is_none() && digest.is_none()).then_some("its tag is not given here");
    let path = vec![new_name.clone().or(field("name"))?];
    let mut mention = strings::in_split(&Split { path, tag, digest, doubt, borrows_tag: false }, place)?;
    if let (Finding::Image(_, spelling), None) = (&mut mention.finding, new_name) {
        spelling.obstacle = Some(NO_NEW_NAME);
    }
    Some(mention)
}
