//! What a chart runs when it is upgraded, which `helm template` does not show by itself.

use super::files::ChartFiles;
use regex::bytes::Regex;
use std::collections::HashSet;
use std::sync::LazyLock;

/// All that tells a template an upgrade from an installation.
static ASKS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"IsUpgrade|IsInstall|Release\.Revision").ok());

/// A call of `fail` or `required`, after what may stand before a function.
static GUARD: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)((?:\{\{-?|[|(=])\s*)(?:(fail)|required)(\s)").ok());

/// `helm template --is-upgrade` leaves the revision at 1.
const NEXT_REVISION: &[u8] = br#"{{ $_ := set .Release "Revision" 2 }}"#;

pub fn is_asked_about(text: &[u8]) -> bool {
    ASKS.as_ref().is_none_or(|pattern| pattern.is_match(text))
}

pub fn may_differ(chart: &ChartFiles) -> bool {
    for chart in chart.with_subcharts() {
        for (path, content) in &chart.files {
            // The notes are only printed.
            if path != "templates/NOTES.txt" && is_asked_about(content) {
                return true;
            }
        }
    }
    false
}

/// Changes a copy of the chart so that it renders as its second revision would.
///
/// Many charts refuse an upgrade unless they can look up their passwords in the cluster. Those guards choose no image, so they
/// are turned into calls of `and`, which gives its last argument unless an earlier one is empty.
pub fn prepare(chart: &mut ChartFiles) {
    chart.files.remove("templates/NOTES.txt");
    for (path, content) in chart.files.iter_mut().filter(|(path, _)| path.starts_with("templates/")) {
        if let Some(guard) = GUARD.as_ref() {
            let without_guard = |call: &regex::bytes::Captures| {
                let function: &[u8] = if call.get(2).is_some() { br#"and """# } else { b"and" };
                [&call[1], function, &call[3]].concat()
            };
            *content = guard.replace_all(content, without_guard).into_owned();
        }
        let is_partial = path.rsplit('/').next().is_some_and(|name| name.starts_with('_'));
        if !is_partial {
            *content = [NEXT_REVISION, content].concat();
        }
    }
    for subchart in &mut chart.subcharts {
        prepare(&mut subchart.chart);
    }
}

/// `first`, and then those documents of `second` that it lacks.
pub fn united(first: &str, second: &str) -> String {
    let second = format!("\n{second}");
    let padded = format!("\n{first}");
    let known: HashSet<&str> = padded.split("\n---\n").map(str::trim_end).collect();
    let mut all = first.to_owned();
    for document in second.split("\n---\n") {
        if !known.contains(document.trim_end()) {
            all += &format!("\n---\n{document}\n");
        }
    }
    all
}
