//! Points every image of the manifests at another registry, and changes no other byte.

use super::Searched;
use super::cover::Held;
use super::find::{Finding, Mention, Spelling};
use super::input::Input;
use super::name::{Name, written_host};
use crate::events::Events;
use crate::problem::{Problem, refuse_for};
use anyhow::{Result, bail, ensure};
use encoding_rs::{UTF_8, UTF_16BE};
use ociseed_registry::name::{ImageName, Repository};
use std::collections::{BTreeMap, BTreeSet};

/// `HOST[:PORT][/PREFIX]`.
#[derive(Clone, Debug)]
pub struct Address(String);

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/');
        let sample = format!("{text}/a/b");
        let parsed =
            Repository::full(&sample).ok().filter(|_| written_host(&sample).is_some()).map(|own| own.to_string());
        match parsed.as_deref().and_then(|sample| sample.strip_suffix("/a/b")) {
            Some(address) => Ok(Self(address.into())),
            None => bail!("expected HOST[:PORT][/PREFIX] with a dot or a port in the host, such as 127.0.0.1:30050"),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What follows this address in `repository`, if that is here already.
    fn below(&self, repository: &Repository) -> Option<String> {
        Some(repository.to_string().strip_prefix(&self.0)?.strip_prefix('/')?.into())
    }
}

pub struct Plan<'a> {
    pub address: &'a Address,
    pub pins: Option<Held<'a>>,
    pub is_wanted: &'a dyn Fn(&ImageName) -> bool,
}

pub struct Rewritten {
    pub bytes: Vec<u8>,
    /// Each full name, with what it has become.
    pub names: BTreeSet<(String, String)>,
}

/// Where it starts and ends, and what is to stand there.
type Edit = (usize, usize, String);

/// One input keeps its encoding. Several become one stream of UTF-8.
pub fn rewrite(all: &[Searched], plan: &Plan, events: &Events) -> Result<Rewritten> {
    let (mut outputs, mut names, mut unheld) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    for searched in all {
        let (mut edits, mut expected) = (BTreeSet::new(), BTreeSet::new());
        for (mention, name, spelling) in images(searched) {
            if !(plan.is_wanted)(&name.in_payload()) {
                expected.insert(name.to_string());
                continue;
            }
            let digest = plan.digest_for(name).unwrap_or_else(|| {
                unheld.entry(name.to_string()).or_insert_with(|| searched.locate(mention));
                String::new()
            });
            if spelling.end.is_none() && !digest.is_empty() {
                let place = searched.locate(mention);
                events.warning(format!(
                    "{name} ({place}) is not pinned: its version is in a field that cannot take a digest"
                ));
            }
            let new = plan.edit(name, spelling, &digest, &mut edits);
            names.insert((name.to_string(), new.clone()));
            expected.insert(new);
        }
        refuse_for(shared_words(searched, &edits))?;
        outputs.push(checked(searched, &edits, &expected)?);
    }
    if !unheld.is_empty() {
        let lines = unheld.iter().map(|(name, location)| format!("{name} ({location})"));
        let problem = Problem::new("--pin: the source lacks these images:").details(lines);
        bail!(
            problem.hint("give the source that has them with another --pin, or leave them as they are with --exclude")
        );
    }
    let bytes = match &mut outputs[..] {
        [only] => std::mem::take(&mut only.bytes),
        several => several.iter().flat_map(as_document).collect(),
    };
    Ok(Rewritten { bytes, names })
}

fn images(searched: &Searched) -> impl Iterator<Item = (&Mention, &Name, &Spelling)> {
    searched.mentions.iter().filter_map(|mention| match &mention.finding {
        Finding::Image(name, spelling) => Some((mention, name, spelling)),
        _ => None,
    })
}

impl Plan<'_> {
    /// What to add to `name`, which may be nothing. `None` if the source lacks it.
    fn digest_for(&self, name: &Name) -> Option<String> {
        let Some(held) = &self.pins else { return Some(String::new()) };
        let served = self.address.below(&name.repository).unwrap_or_else(|| name.repository.served().into());
        held.digest(&served, name)
            .map(|digest| if name.digest.is_some() { String::new() } else { format!("@{digest}") })
    }

    /// Gives the full name that the edits make.
    fn edit(&self, name: &Name, spelling: &Spelling, digest: &str, edits: &mut BTreeSet<Edit>) -> String {
        let (repository, is_there) = (&name.repository, self.address.below(&name.repository).is_some());
        let digest = if spelling.end.is_some() { digest } else { "" };
        let latest = if spelling.lacks_tag && (!is_there || !digest.is_empty()) { ":latest" } else { "" };
        edits.extend(spelling.end.map(|end| (end, end, format!("{latest}{digest}"))).filter(|edit| !edit.2.is_empty()));
        let version = if name.is_versioned() || digest.is_empty() { name.version() } else { latest.into() };
        if is_there {
            return format!("{repository}{version}{digest}");
        }
        let served_host = repository.served().split('/').next().unwrap_or_default();
        let (host, library) =
            (format!("{}/{served_host}", self.address.0), if spelling.lacks_library { "library/" } else { "" });
        let before_path = if spelling.host.is_some() { library.into() } else { format!("{host}/{library}") };
        edits.extend((!before_path.is_empty()).then_some((spelling.path, spelling.path, before_path)));
        edits.extend(spelling.host.clone().map(|written| (written.start, written.end, host)));
        format!("{}/{}{version}{digest}", self.address.0, repository.served())
    }
}

/// In `name: &a nginx` and `image: *a`, one word is both an image and something else.
fn shared_words(searched: &Searched, edits: &BTreeSet<Edit>) -> Vec<Problem> {
    let (mut words, edited) = (BTreeMap::new(), BTreeSet::from_iter(edits.iter().map(|edit| edit.0)));
    for (mention, name, spelling) in images(searched).filter(|(.., spelling)| edited.contains(&spelling.path)) {
        if let Some((site, uses)) = spelling.shared {
            words.entry(spelling.path).or_insert((mention, name, uses, BTreeSet::new())).3.insert(site);
        }
    }
    let ambiguous = words.into_values().filter(|(.., uses, sites)| sites.len() < *uses);
    Vec::from_iter(ambiguous.map(|(mention, name, ..)| {
        let message = format!("{}: an anchor makes one word both {name} and something else", searched.locate(mention));
        Problem::new(message).hint("write the image's name out, in place of its alias")
    }))
}

/// Applies the edits, and reads the result again to see that it names what it should.
fn checked(searched: &Searched, edits: &BTreeSet<Edit>, expected: &BTreeSet<String>) -> Result<Input> {
    let Input { label, is_rendered, .. } = &searched.input;
    let hint = "put that name in quotes, and give it an anchor of its own if it shares one";
    let broken = || Problem::new(format!("{label}: it would no longer be YAML with the new names in it")).hint(hint);
    let after = Searched::of(Input::new(label.clone(), *is_rendered, apply(&searched.input, edits)));
    let after = after.map_err(|cause| broken().details([cause.message]))?;
    let actual = BTreeSet::from_iter(images(&after).map(|(_, name, _)| name.to_string()));
    let wrong = expected.difference(&actual).cloned();
    ensure!(
        actual == *expected,
        Problem::new(format!("{label}: these cannot be written in place:")).details(wrong).hint(hint)
    );
    Ok(after.input)
}

fn apply(input: &Input, edits: &BTreeSet<Edit>) -> Vec<u8> {
    let is_utf8 = input.encoding == UTF_8;
    let source = if is_utf8 { &input.bytes[..] } else { input.text.as_bytes() };
    // Decoding drops a byte-order mark and replaces stray bytes, but it keeps every ASCII byte, and edits border on those.
    let ascii = |bytes| <[u8]>::iter(bytes).enumerate().filter(|(_, byte)| byte.is_ascii()).map(|(at, _)| at);
    let mut pairs = ascii(input.text.as_bytes()).zip(ascii(source)).peekable();
    let mut shift = 0;
    let mut in_source = |offset: usize| {
        while let Some((in_text, in_source)) = pairs.next_if(|(in_text, _)| *in_text <= offset) {
            shift = in_source as isize - in_text as isize;
        }
        offset.saturating_add_signed(shift)
    };
    let (mut output, mut copied) = (Vec::new(), 0);
    for (start, end, text) in edits {
        output.extend(source.get(copied..in_source(*start)).unwrap_or_default());
        output.extend(text.bytes());
        copied = in_source(*end);
    }
    output.extend(source.get(copied..).unwrap_or_default());
    if is_utf8 {
        return output;
    }
    let to_bytes = if input.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
    format!("\u{feff}{}", String::from_utf8_lossy(&output)).encode_utf16().flat_map(to_bytes).collect()
}

/// A separator goes before the first one too, or kubectl would read the whole stream as JSON if that one is.
fn as_document(input: &Input) -> Vec<u8> {
    let bytes = if input.encoding == UTF_8 { &input.bytes[..] } else { input.text.as_bytes() };
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let (opening, ending) =
        (if bytes.starts_with(b"---") { "" } else { "---\n" }, if bytes.ends_with(b"\n") { "" } else { "\n" });
    [opening.as_bytes(), bytes, ending.as_bytes()].concat()
}
