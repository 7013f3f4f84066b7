//! What the search gives: each place where an image is named, or may be.

use crate::name::Name;
use crate::yaml::{Positions, Scalar};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub struct Mention {
    /// Where its name begins. For a split name, that is in the first of its fields.
    pub start: usize,
    /// Such as `Deployment web/app`.
    pub object: Option<Arc<str>>,
    /// Why it counts, or why it does not.
    pub reason: String,
    pub finding: Finding,
}

pub enum Finding {
    Image(Name, Spelling),
    Doubt(String),
    /// A host and a path. It is doubtful if images come from that host, and otherwise nothing.
    HostAndPath(Name, String),
}

/// Where the parts of a name are written.
pub struct Spelling {
    pub host: Option<Range<usize>>,
    /// Where the path begins.
    pub path: usize,
    /// Docker Hub's `library/` is implied.
    pub lacks_library: bool,
    /// Where a tag or a digest can be added. `None` if the field that ends the name can take nothing more.
    pub end: Option<usize>,
    /// Whether `:latest` is implied, and belongs at `end`.
    pub lacks_tag: bool,
    /// For a single word that an anchor shares: where this use is, and how many uses there are.
    pub shared: Option<(usize, usize)>,
    /// How many fields the repository is written in, where the first of those ends, and where the last begins.
    pub fields: usize,
    pub first_end: usize,
    pub last_field: usize,
    /// Where the last part of the path begins.
    pub last_part: usize,
    /// The repository as it is written, where that is also what another program looks for.
    pub matched: Option<String>,
    /// Why it cannot be changed in place, and what the user can do.
    pub obstacle: Option<(&'static str, &'static str)>,
}

/// An offset is before its character, or after it.
enum Edge {
    Start,
    End,
}

impl Mention {
    fn offsets(&mut self) -> impl Iterator<Item = (&mut usize, Edge)> {
        let mut all = vec![(&mut self.start, Edge::Start)];
        if let Finding::Image(_, Spelling { host, path, end, first_end, last_field, last_part, .. }) = &mut self.finding
        {
            all.extend([
                (path, Edge::Start),
                (first_end, Edge::End),
                (last_field, Edge::Start),
                (last_part, Edge::Start),
            ]);
            all.extend(end.as_mut().map(|end| (end, Edge::End)));
            all.extend(host.iter_mut().flat_map(|host| [(&mut host.start, Edge::Start), (&mut host.end, Edge::End)]));
        }
        all.into_iter()
    }
}

/// Turns the offsets of `mentions` from places in the value of `scalar` into places where it is written.
pub fn lift(mentions: &mut [Mention], scalar: &Scalar) {
    let mut by_character: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for (offset, edge) in mentions.iter_mut().flat_map(Mention::offsets) {
        let character = offset.saturating_sub(matches!(edge, Edge::End).into());
        by_character.entry(character).or_default().push((offset, edge));
    }
    let mut positions = Positions::of(scalar);
    for (character, offsets) in by_character {
        let written = positions.find(character);
        for (offset, edge) in offsets {
            *offset = if let Edge::Start = edge { written.start } else { written.end };
        }
    }
}
