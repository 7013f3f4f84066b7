//! Points every image of the manifests at another registry, and changes no other byte.

use super::Searched;
use super::chart_sources::{ChartRegistry, ChartSources, Edit, Pointing, refused_by_projects, unfindable_versions};
use super::cover::Held;
use super::find::{Finding, Mention, Spelling};
use super::input::Input;
use super::name::{Name, written_host};
use anyhow::{Result, bail, ensure};
use encoding_rs::{UTF_8, UTF_16BE};
use ociseed_base::{Events, Problem, refuse_for};
use ociseed_images::remote::push::Naming;
use ociseed_registry::name::{ImageName, Repository};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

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
    pub charts: &'a ChartRegistry,
    pub naming: Naming,
    pub pins: Option<Held<'a>>,
    /// Whether an image is to be pinned.
    pub is_pinned: &'a dyn Fn(&ImageName) -> bool,
    /// A seed serves an index that lacks children, and most registries do not.
    pub is_for_a_seed: bool,
    pub is_wanted: &'a dyn Fn(&ImageName) -> bool,
}

pub struct Rewritten {
    pub bytes: Vec<u8>,
    /// Each full name, with what it has become.
    pub names: BTreeSet<(String, String)>,
    pub chart_sources: ChartSources,
}

/// One input keeps its encoding. Several become one stream of UTF-8.
pub fn rewrite(all: &[Arc<Searched>], plan: &Plan, events: &Events) -> Result<Rewritten> {
    let (mut outputs, mut names, mut unpinned, mut obstacles) =
        (Vec::new(), BTreeSet::new(), BTreeMap::new(), Vec::new());
    let mut sources = BTreeMap::<String, BTreeSet<String>>::new();
    let mut chart_sources = ChartSources::default();
    for searched in all {
        let (mut edits, mut expected) = (BTreeSet::new(), BTreeSet::new());
        for (mention, name, spelling) in images(searched) {
            if !(plan.is_wanted)(&name.in_payload()) {
                expected.insert(name.to_string());
                continue;
            }
            if plan.address.below(&name.repository).is_none() {
                if let Some((why, way_out)) = plan.obstacle(spelling) {
                    let problem = Problem::new(format!(
                        "{name} ({}) cannot be changed in place: {why}",
                        searched.locate(mention)
                    ));
                    obstacles.push(problem.hint(format!("{way_out}, or leave it as it is with --exclude")));
                    continue;
                }
                sources
                    .entry(plan.naming.path(&name.repository).into())
                    .or_default()
                    .insert(name.repository.to_string());
            }
            let digest = plan.digest_for(name).unwrap_or_else(|why| {
                unpinned
                    .entry(name.to_string())
                    .or_insert_with(|| format!("{name} ({}): {why}", searched.locate(mention)));
                String::new()
            });
            if spelling.end.is_none() && !digest.is_empty() {
                let place = searched.locate(mention);
                events.warning(format!(
                    "{name} ({place}) is not pinned to a digest: its version cannot take a digest, or another program reads it"
                ));
            }
            let new = plan.edit(name, mention.start, spelling, &digest, &mut edits);
            names.insert((name.to_string(), new.clone()));
            expected.insert(new);
        }
        obstacles.extend(shared_words(searched, &edits));
        if obstacles.is_empty() {
            let input = checked(searched, &edits, &expected)?;
            outputs.push(with_chart_sources(input, plan, &mut chart_sources)?);
        }
    }
    obstacles.extend(sources.into_iter().filter(|(_, all)| all.len() > 1).map(|(path, all)| {
        let problem = Problem::new(format!("these would all be {}/{path}:", plan.address.0)).details(all);
        problem.hint("leave out --strip-host and --flatten, or rewrite them apart with --only and two prefixes")
    }));
    if !unpinned.is_empty() {
        let problem = Problem::new("--pin: these images cannot be pinned to a digest:").details(unpinned.into_values());
        obstacles.push(problem.hint("give the source that has them with another --pin, rewrite them with no digest with --no-pin GLOB, or leave them as they are with --exclude GLOB"));
    }
    let objects: Vec<_> = all.iter().flat_map(|searched| &searched.objects).collect();
    if let Some(held) = &plan.pins
        && !chart_sources.changed.is_empty()
    {
        obstacles.extend(unfindable_versions(&objects, held));
    }
    refuse_for(obstacles)?;
    let refused = Problem::new("Argo CD will refuse these addresses until their project's sourceRepos have them:");
    let refused = refused.details(refused_by_projects(&objects, &chart_sources));
    if !refused.details.is_empty() {
        events.warning(refused.to_string());
    }
    let bytes = match &mut outputs[..] {
        [only] => std::mem::take(&mut only.bytes),
        several => several.iter().flat_map(as_document).collect(),
    };
    Ok(Rewritten { bytes, names, chart_sources })
}

/// All the inputs that hold objects, as one stream of documents.
pub fn as_one_text(all: &[Arc<Searched>]) -> String {
    let with_objects = all.iter().filter(|searched| searched.has_objects);
    let bytes: Vec<u8> = with_objects.flat_map(|searched| as_document(&searched.input)).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The images that are spelt somewhere in a way that `plan` cannot change.
pub(super) fn unchangeable(searched: &Searched, plan: &Plan) -> BTreeSet<ImageName> {
    let mut names = BTreeSet::new();
    for (_, name, spelling) in images(searched) {
        if plan.address.below(&name.repository).is_none() && plan.obstacle(spelling).is_some() {
            names.insert(name.in_payload());
        }
    }
    names
}

/// Notes in `sources` what it changes, and what it leaves.
fn with_chart_sources(input: Input, plan: &Plan, sources: &mut ChartSources) -> Result<Input> {
    let pointing =
        Pointing { registry: plan.charts, naming: plan.naming, is_wanted: plan.is_wanted, held: plan.pins.as_ref() };
    let outcome = pointing.apply_to(&input.text, sources);
    refuse_for(outcome.obstacles)?;
    if outcome.edits.is_empty() {
        return Ok(input);
    }
    let after = Searched::of(Input::new(input.label.clone(), input.is_rendered, apply(&input, &outcome.edits)));
    let is_done =
        |after: &Searched| pointing.apply_to(&after.input.text, &mut ChartSources::default()).edits.is_empty();
    let broken = Problem::new(format!("{}: its charts' sources cannot be changed in place", input.label));
    Ok(after.ok().filter(is_done).ok_or(broken.hint("leave them as they are with --exclude"))?.input)
}

fn images(searched: &Searched) -> impl Iterator<Item = (&Mention, &Name, &Spelling)> {
    searched.mentions.iter().filter_map(|mention| match &mention.finding {
        Finding::Image(name, spelling) => Some((mention, name, spelling)),
        _ => None,
    })
}

impl Plan<'_> {
    /// Why a name that is spelt so cannot be changed, and the way out.
    fn obstacle(&self, spelling: &Spelling) -> Option<(&'static str, &'static str)> {
        let is_too_split = matches!(self.naming, Naming::LastPart) && spelling.fields > 2;
        let too_split = ("--flatten would leave one of its three fields empty", "write it in two");
        spelling.obstacle.or(is_too_split.then_some(too_split))
    }

    /// What to add to `name`, which may be nothing. The error is why there is no digest.
    fn digest_for(&self, name: &Name) -> Result<String, String> {
        let Some(held) = self.pins.as_ref().filter(|_| (self.is_pinned)(&name.in_payload())) else {
            return Ok(String::new());
        };
        let below = self.address.below(&name.repository);
        let served = below.as_deref().map_or(name.repository.served(), |path| held.served_as(self.naming, path));
        let digest = held.digest(served, name).ok_or_else(|| held.absence(served, name))?;
        let lasting = if self.is_for_a_seed { Some(digest.clone()) } else { held.lasting(&digest) };
        match lasting {
            Some(lasting) if name.digest.is_none() => Ok(format!("@{lasting}")),
            Some(lasting) if lasting == digest => Ok(String::new()),
            _ => Err(
                "the source has only some platforms of its index, and a registry may not take that under its digest"
                    .into(),
            ),
        }
    }

    /// Gives the full name that the edits make.
    fn edit(&self, name: &Name, start: usize, spelling: &Spelling, digest: &str, edits: &mut BTreeSet<Edit>) -> String {
        let (repository, is_there) = (&name.repository, self.address.below(&name.repository).is_some());
        let digest = if spelling.end.is_some() { digest } else { "" };
        let latest = if spelling.lacks_tag && (!is_there || !digest.is_empty()) { ":latest" } else { "" };
        edits.extend(spelling.end.map(|end| (end, end, format!("{latest}{digest}"))).filter(|edit| !edit.2.is_empty()));
        let version = if name.is_versioned() || digest.is_empty() { name.version() } else { latest.into() };
        if is_there {
            return format!("{repository}{version}{digest}");
        }
        let (address, matched) =
            (&self.address.0, spelling.matched.as_ref().map(|own| format!("{own}=")).unwrap_or_default());
        let library = if spelling.lacks_library { "library/" } else { "" };
        let host = match self.naming {
            Naming::Full => format!("{matched}{address}/{}", repository.served().split('/').next().unwrap_or_default()),
            _ => format!("{matched}{address}"),
        };
        let own = match (self.naming, spelling.host.clone()) {
            (Naming::LastPart, _) if spelling.fields == 1 => vec![(start, spelling.last_part, host + "/")],
            (Naming::LastPart, _) => {
                vec![(start, spelling.first_end, host), (spelling.last_field, spelling.last_part, String::new())]
            }
            (_, Some(written)) => {
                vec![(written.start, written.end, host), (spelling.path, spelling.path, library.into())]
            }
            (_, None) => vec![(spelling.path, spelling.path, format!("{host}/{library}"))],
        };
        edits.extend(own.into_iter().filter(|(start, end, text)| start != end || !text.is_empty()));
        format!("{address}/{}{version}{digest}", self.naming.path(repository))
    }
}

/// In `name: &a nginx` and `image: *a`, one word is both an image and something else.
fn shared_words(searched: &Searched, edits: &BTreeSet<Edit>) -> Vec<Problem> {
    let (mut words, edited) = (BTreeMap::new(), BTreeSet::from_iter(edits.iter().map(|edit| edit.0)));
    for (mention, name, spelling) in images(searched).filter(|(.., own)| edited.contains(&own.path)) {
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
