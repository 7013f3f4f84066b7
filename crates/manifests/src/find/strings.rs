//! The mentions in one string, or in the strings of one split name.

use super::key::{Hint, Key};
use super::mention::{Finding, Mention, Spelling};
use super::place::Place;
use super::shape::{self, Verdict};
use super::split::{CHART_ADDS, Field, Split};
use super::words;
use crate::name::{Name, written_host};
use crate::yaml::{Positions, Text};
use granit_parser::ScalarStyle;
use std::ops::Range;

/// Their offsets are places in the value of `text`.
pub fn in_text(text: &Text, place: &Place) -> Vec<Mention> {
    let whole = Field::new("", text, 0);
    let mut words = words::of(text.value()).peekable();
    let is_one_word =
        words.peek().is_some_and(|word| word.range == whole.range) || Name::parse(whole.value()).is_some();
    if place.hint == Hint::Container || is_one_word {
        let mut mention = at(text.value(), whole.range, place);
        if let Some(Mention { finding: Finding::Image(_, spelling), .. }) = &mut mention {
            spelling.shared = sharing(&Field::new("", text, 0));
        }
        return Vec::from_iter(mention);
    }
    let in_word = |word: words::Word| {
        // Among other words, only a name with a path or a tag can be told from the rest.
        let is_single = !text.value()[word.range.clone()].contains(['/', ':']);
        let outer = if is_single { Hint::None } else { place.hint.min(Hint::Named) };
        let mut own = word.key.map_or_else(|| place.clone(), |key| place.setting(key.trim_end_matches(':')));
        own.hint = word.hint().max(outer);
        if is_joined(text.value(), &word.range) {
            own = own.doubted("a program joins it with other text");
        }
        at(text.value(), word.range, &own)
    };
    // After any other key, a single word is most likely a program's variable.
    let is_setting = |key: &str| words::is_flag(key) || key.ends_with(':') || !key.contains(char::is_lowercase);
    let may_count =
        |word: &words::Word| word.key.is_some_and(is_setting) || text.value()[word.range.clone()].contains(['/', ':']);
    words.filter(may_count).filter_map(in_word).collect()
}

/// Whether the word is in quotes, and a program adds to it, as in `hub + "team/app:1"`.
fn is_joined(text: &str, word: &Range<usize>) -> bool {
    let before = text[..word.start].strip_suffix(['"', '\'']).unwrap_or_default();
    let after = text[word.end..].strip_prefix(['"', '\'']).unwrap_or_default();
    before.trim_end_matches(' ').ends_with('+')
        || after.trim_start_matches(' ').starts_with('+')
        || after.starts_with('$')
}

/// `range` is where in `value` it is.
pub fn at(value: &str, range: Range<usize>, place: &Place) -> Option<Mention> {
    let text = Some(&value[range.clone()]).filter(|text| !text.is_empty())?;
    let image = |name: Name| {
        let host = written_host(text).map(|host| range.start..range.start + host.len());
        let path = host.as_ref().map_or(range.start, |host| host.end + 1);
        let (lacks_library, lacks_tag) = (lacks_library(text, &name), !name.is_versioned());
        let spelling = Spelling {
            host,
            path,
            lacks_library,
            end: (!place.is_values && !place.is_override).then_some(range.end),
            lacks_tag,
            shared: None,
            fields: 1,
            first_end: range.end,
            last_field: range.start,
            last_part: range.start + text.rfind('/').map_or(0, |slash| slash + 1),
            matched: None,
            obstacle: None,
        };
        Finding::Image(name, spelling)
    };
    let doubt = |reason: &str| (Finding::Doubt(text.into()), reason.into());
    let (finding, reason) = match (shape::judge(text, place.hint), place.doubt) {
        (Verdict::ByPlace(name), Some(reason)) if name.is_versioned() || text.contains('/') => doubt(reason),
        (Verdict::ByShape(..), Some(reason)) => doubt(reason),
        (Verdict::No, _) | (_, Some(_)) => return None,
        (Verdict::ByShape(..), _) if place.is_other_package => doubt("it may be another kind of package"),
        (Verdict::ByShape(..), _) if place.is_secret && written_host(text).is_none() => return None,
        (Verdict::ByShape(..) | Verdict::ByPlace(_), _)
            if place.is_values
                && !place.is_override
                && place.hint < Hint::Container
                && written_host(text).is_none() =>
        {
            doubt(CHART_ADDS)
        }
        (Verdict::ByShape(name, reason), _) => (image(name), reason.into()),
        (Verdict::ByPlace(name), _) if place.hint == Hint::Container => {
            (image(name), "it is a container's image".into())
        }
        (Verdict::ByPlace(name), _) => (image(name), format!("{} names an image", place.label)),
        _ if place.is_secret && place.hint < Hint::Named => return None,
        (Verdict::Doubtful(reason), _) => doubt(reason),
        (Verdict::HostAndPath(name), _) => (
            Finding::HostAndPath(name, text.into()),
            "it has no tag, and nothing around it says that it is an image".into(),
        ),
    };
    Some(Mention { start: range.start, object: place.object.clone(), reason, finding })
}

fn lacks_library(written: &str, name: &Name) -> bool {
    let path = written_host(written).map_or(written, |host| &written[host.len() + 1..]);
    name.repository.path().contains('/') && !path.contains('/')
}

fn sharing(field: &Field) -> Option<(usize, usize)> {
    let uses = field.text.scalar.uses.get();
    (uses > 1 && !field.value().contains(['/', ':', '.'])).then_some((field.text.site, uses))
}

/// Its offsets are places where its fields are written.
pub fn in_split(split: &Split, place: &Place) -> Option<Mention> {
    let (first, last, joined) = (split.path.first()?, split.fields().last()?, split.joined());
    let written = |field: &Field, index: usize| Positions::of(&field.text.scalar).find(field.range.start + index);
    let start = written(first, 0).start;
    let mention = |finding, reason| Some(Mention { start, object: place.object.clone(), reason, finding });
    let name = match (Name::parse(&joined), split.doubt.or(place.doubt)) {
        (Some(name), None) => name,
        (None, _) if !joined.contains('/') || joined.starts_with(['/', '.']) || place.doubt.is_some() => return None,
        (_, doubt) => return mention(Finding::Doubt(joined), doubt.unwrap_or("it is not a valid image name").into()),
    };

    let path = split.joined_path();
    let host_length = written_host(&path).map(str::len);
    let (path_field, path_index) = match host_length {
        Some(length) if first.value().trim_end_matches('/').len() == length => (split.path.get(1)?, 0),
        length => (first, length.map_or(0, |length| length + 1)),
    };
    let (last_field, first_length) = (split.path.last()?, first.value().trim_end_matches('/').len());
    let is_read_by_others = place.is_values || place.is_override || split.borrows_tag;
    let spelling = Spelling {
        host: host_length.map(|length| start..written(first, length - 1).end),
        path: written(path_field, path_index).start,
        lacks_library: lacks_library(&path, &name),
        end: (can_grow(last) && !is_read_by_others).then(|| written(last, last.range.len() - 1).end),
        lacks_tag: false,
        shared: sharing(path_field).filter(|_| host_length.is_none() || lacks_library(&path, &name)),
        fields: split.path.len(),
        first_end: written(first, first_length.saturating_sub(1)).end,
        last_field: written(last_field, 0).start,
        last_part: written(
            last_field,
            last_field.value().trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1),
        )
        .start,
        matched: None,
        obstacle: None,
    };
    let keys = Vec::from_iter(split.fields().map(|field| field.key)).join(", ");
    mention(Finding::Image(name, spelling), format!("it is put together from {keys}"))
}

/// Whether a digest can follow its value. A version and a shared tag have other readers, and a number must stay one.
fn can_grow(field: &Field) -> bool {
    let scalar = &field.text.scalar;
    let is_number = scalar.style == ScalarStyle::Plain && scalar.value.parse::<f64>().is_ok();
    !is_number && scalar.uses.get() == 1 && !Key::of(field.key).ends_with(&["version"])
}
