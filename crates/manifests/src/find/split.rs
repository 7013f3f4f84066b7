//! Names that are split over fields, flags or variables, such as `registry`, `repository` and `tag`.

use super::key::{Hint, Key, Role};
use super::shape;
use crate::name::{Name, written_host};
use crate::yaml::Text;
use std::collections::BTreeMap;
use std::ops::Range;

pub const CHART_ADDS: &str = "it is among a chart's values, and the chart may put a registry before it";
/// A `repository` there holds source code.
const CODE_HOSTS: [&str; 4] = ["github.com", "gitlab.com", "bitbucket.org", "codeberg.org"];

/// A key with a string for its value. That may be the end of a scalar, as in `--key=value`.
#[derive(Clone)]
pub struct Field<'a> {
    pub key: &'a str,
    pub text: &'a Text<'a>,
    pub range: Range<usize>,
}

impl<'a> Field<'a> {
    pub fn new(key: &'a str, text: &'a Text<'a>, start: usize) -> Self {
        let rest = &text.value()[start..];
        let start = start + rest.len() - rest.trim_start().len();
        Self { key, text, range: start..start + rest.trim().len() }
    }

    pub fn value(&self) -> &'a str {
        &self.text.value()[self.range.clone()]
    }
}

pub struct Split<'a> {
    /// Joined by slashes, they are the repository. The last may have its own tag.
    pub path: Vec<Field<'a>>,
    pub tag: Option<Field<'a>>,
    pub digest: Option<Field<'a>>,
    /// Why it does not count.
    pub doubt: Option<&'static str>,
    /// Its tag is that of a mapping around it, and so of other images too.
    pub borrows_tag: bool,
}

/// What is known of the mapping or the list that the fields are in.
pub struct Around<'a> {
    pub hint: Hint,
    pub outer: &'a Outer<'a>,
    pub is_container: bool,
    pub is_values: bool,
    /// There, `name` is the item's own label.
    pub is_list_item: bool,
    pub is_other_package: bool,
}

/// The nearest registry and tag of the mappings around a name.
#[derive(Clone, Default)]
pub struct Outer<'a> {
    registry: Option<Field<'a>>,
    tag: Option<Field<'a>>,
}

impl<'a> Outer<'a> {
    pub fn within(mut self, fields: impl Iterator<Item = Field<'a>>) -> Self {
        for field in fields.filter(|field| !field.value().is_empty() && !field.value().contains("://")) {
            match Key::of(field.key).role().filter(|(_, stem)| stem.is_empty() || *stem == ["global"]) {
                Some((Role::Registry, _)) if has_host(&format!("{}/", field.value())) => self.registry = Some(field),
                Some((Role::Tag, _)) => self.tag = Some(field),
                _ => {}
            }
        }
        self
    }
}

fn has_host(path: &str) -> bool {
    written_host(path).is_some()
}

fn joined(path: &[Field]) -> String {
    Vec::from_iter(path.iter().map(|part| part.value().trim_end_matches('/'))).join("/")
}

impl<'a> Split<'a> {
    pub fn fields(&self) -> impl Iterator<Item = &Field<'a>> {
        self.path.iter().chain(&self.tag).chain(&self.digest)
    }

    pub fn joined_path(&self) -> String {
        joined(&self.path)
    }

    pub fn joined(&self) -> String {
        let tag = self.tag.as_ref().map(|tag| match tag.value() {
            digest if digest.starts_with("sha256:") => format!("@{digest}"),
            tag => format!(":{tag}"),
        });
        let digest = self.digest.as_ref().and_then(|digest| as_digest(digest.value()));
        format!("{}{}{}", self.joined_path(), tag.unwrap_or_default(), digest.unwrap_or_default())
    }
}

fn as_digest(text: &str) -> Option<String> {
    let hex = text.trim_start_matches('@').trim_start_matches("sha256:");
    (hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| format!("@sha256:{hex}"))
}

/// The fields whose keys differ only in their role.
#[derive(Default)]
struct Group<'a> {
    fields: BTreeMap<Role, Field<'a>>,
    mentions_image: bool,
    /// As `proxyImage` and `imageRepository` do, and `osImage` does not.
    names_image: bool,
    is_other_package: bool,
}

pub fn find<'a>(fields: impl Iterator<Item = Field<'a>>, around: &Around<'a>) -> Vec<Split<'a>> {
    let mut groups: BTreeMap<Vec<String>, Group> = BTreeMap::new();
    for field in fields.filter(|field| !matches!(field.value(), "" | "true" | "false")) {
        let key = Key::of(field.key);
        let Some((role, stem)) = key.role() else { continue };
        let group = groups.entry(stem.to_vec()).or_default();
        group.mentions_image |= key.hint() > Hint::None;
        group.names_image |= key.hint() >= if role == Role::Repository { Hint::Near } else { Hint::Named };
        group.is_other_package |= key.is_about_other_packages();
        group.fields.insert(role, field);
    }
    groups.into_iter().filter_map(|(stem, group)| assemble(group, stem.is_empty(), around)).collect()
}

fn assemble<'a>(mut group: Group<'a>, has_no_stem: bool, around: &Around<'a>) -> Option<Split<'a>> {
    let is_named = group.mentions_image || around.hint >= Hint::Named;
    let mut take = |role| group.fields.remove(&role);
    let (registry, repository, image, name) =
        (take(Role::Registry), take(Role::Repository), take(Role::Image), take(Role::Name));
    // Beside a repository and an image, a version can be nothing but the tag.
    let is_release = |field: &Field| {
        (repository.is_some() && image.is_some())
            || shape::is_version(field.value())
            || field.value().starts_with("sha256:")
    };
    let tag = take(Role::Tag).or(take(Role::Version).filter(|version| is_named && is_release(version)));
    let digest = take(Role::Digest).filter(|digest| as_digest(digest.value()).is_some());

    let is_last_part = |name: &Field| match &repository {
        Some(repository) => has_no_stem && !around.is_list_item && !repository.value().ends_with(name.value()),
        None => true,
    };
    let last = image.or(name.filter(|name| around.hint >= Hint::Named && is_last_part(name)));
    let (has_repository, has_last) = (repository.is_some(), last.is_some());
    let mut path = Vec::from_iter([registry, repository, last].into_iter().flatten());
    path.retain(|part| !part.value().contains("://"));
    // A single word before `team/app` is the label of some registry, and not its address.
    let is_label = |part: &Field| {
        Key::of(part.key).ends_with(&["registry"]) && written_host(&format!("{}/", part.value())).is_none()
    };
    if path.first().is_some_and(is_label) && path.get(1).is_none_or(|next| next.value().contains('/')) {
        path.remove(0);
    }
    // A part with its own host starts the name anew, and one with its own tag ends it.
    path.drain(..path.iter().rposition(|part| written_host(part.value()).is_some()).unwrap_or(0));
    let is_host = |index, part: &Field| index == 0 && path.len() > 1 && !part.value().contains('/');
    let has_version = |part: &Field| shape::last_part(part.value()).contains([':', '@']);
    let own_version = path.iter().enumerate().position(|(index, part)| has_version(part) && !is_host(index, part));
    path.truncate(own_version.map_or(path.len(), |last| last + 1));
    let ends_in_digest = path.last()?.value().contains('@');
    let mut tag = tag.filter(|_| own_version.is_none());
    let digest = digest.filter(|_| !ends_in_digest && !tag.as_ref().is_some_and(|tag| tag.value().contains("sha256:")));

    let own_path = joined(&path);
    let is_short = (has_repository || has_last)
        && (group.names_image || around.hint >= Hint::Named)
        && !around.is_container
        && !has_host(&own_path)
        && !shape::is_no_name(&own_path)
        && Name::parse(&own_path).is_some();
    // A hub has the path too, so a name with a path of its own is not below one.
    let is_above = |registry: &Field| !own_path.contains('/') || !Key::of(registry.key).ends_with(&["hub"]);
    let outer = around.outer.registry.clone().filter(|own| is_short && is_above(own));
    let borrows_tag = outer.is_some() && own_version.is_none() && tag.is_none() && digest.is_none();
    if let Some(registry) = outer.clone().filter(|_| own_version.is_none()) {
        path.insert(0, registry);
        tag = tag.or(around.outer.tag.clone().filter(|_| borrows_tag));
    }

    let (path_text, is_versioned) = (joined(&path), own_version.is_some() || tag.is_some() || digest.is_some());
    let is_whole = path.len() == 1 && tag.is_none() && digest.is_none();
    let is_code = written_host(&path_text).is_none_or(|host| CODE_HOSTS.contains(&host));
    let doubt = match (has_repository || has_last, is_named) {
        _ if outer.is_some() && own_version.is_some() => {
            Some("a program may put the registry that is named around it before it")
        }
        _ if is_whole && (is_versioned || has_last) => return None,
        (_, false) if !is_versioned => return None,
        (false, _) => Some("it is only the start of a name, and the program adds the rest"),
        (_, false) if around.is_other_package || group.is_other_package || is_code => {
            Some("it may be another kind of package")
        }
        _ if !is_versioned => Some("its tag is not given here"),
        _ if around.is_container || has_host(&path_text) => None,
        _ if around.is_values => Some(CHART_ADDS),
        _ if !path_text.contains('/') => Some("a program may put a registry before it"),
        _ => None,
    };
    Some(Split { path, tag, digest, doubt, borrows_tag })
}
