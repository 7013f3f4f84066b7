//! The site's own values for an application's entries. No I/O.

use ociseed_base::{Problem, WrongCall};
use ociseed_cluster::history::SiteValues;
use ociseed_images::artifacts::install::{Entry, Input, Setting};
use ociseed_manifests::yaml;
use serde_json::Value;
use std::collections::BTreeMap;

/// One `--site-values`.
pub struct GivenValues {
    /// `None` for the application's only chart.
    pub release: Option<String>,
    pub file: String,
    pub text: String,
}

/// Gives the key of each entry's values in `store`, to which it adds those that are `given`. `before` has the keys so far.
pub fn site_values_for(
    entries: &[Entry],
    given: Vec<GivenValues>,
    before: &BTreeMap<String, String>,
    store: &mut SiteValues,
) -> anyhow::Result<BTreeMap<String, String>> {
    let charts = entries.iter().filter(|entry| matches!(entry.from, Input::Chart { .. }));
    let charts: Vec<&str> = charts.map(|entry| entry.release.as_str()).collect();
    let mut keys = before.clone();
    keys.retain(|release, _| charts.contains(&release.as_str()));

    let mut seen = Vec::new();
    for GivenValues { release, file, text } in given {
        let release = entry_for(release, &charts, &file)?;
        if seen.contains(&release) {
            anyhow::bail!(WrongCall(format!(
                "--site-values is given twice for {release}; put its values into one file"
            )));
        }
        seen.push(release.clone());
        match yaml::values(text.as_bytes()) {
            Some(Value::Object(values)) if values.is_empty() => {
                keys.remove(&release);
            }
            Some(Value::Object(_)) => {
                keys.insert(release.clone(), store.add(&release, text)?);
            }
            _ => anyhow::bail!("--site-values {file}: it is not a mapping in YAML"),
        }
    }

    let gone = keys.iter().filter(|(_, key)| store.get(key).is_none());
    Problem::new("the site had values of its own for these entries, and they are gone:")
        .details(gone.map(|(release, _)| release.clone()))
        .hint("give them again with --site-values ENTRY:FILE; an empty file says that there are none")
        .fail_if_it_has_details()?;
    Ok(keys)
}

fn entry_for(named: Option<String>, charts: &[&str], file: &str) -> Result<String, WrongCall> {
    let choices = charts.join(", ");
    match (named, charts) {
        (_, []) => Err(WrongCall("--site-values is for a chart, and this application installs none".into())),
        (Some(name), _) if charts.contains(&name.as_str()) => Ok(name),
        (Some(name), _) => {
            Err(WrongCall(format!("--site-values: the application has no chart {name}; it has {choices}")))
        }
        (None, [only]) => Ok((*only).into()),
        (None, [first, ..]) => Err(WrongCall(format!(
            "the application has the charts {choices}, so say which is meant, as in --site-values {first}:{file}"
        ))),
    }
}

/// helm lets `--set` win over any file. The site's values are to win, so a setting that they also give is left out.
pub(crate) fn is_overridden(setting: &Setting, site_values: &Value) -> bool {
    let (Setting::Set(text) | Setting::SetJson(text)) = setting;
    let mut value = site_values;
    for key in path_of(text) {
        match value.get(&key) {
            Some(inner) => value = inner,
            None => return !value.is_object(),
        }
    }
    true
}

/// The keys before the `=` of `a.b\.c[0].d=1`, up to the first index, since a list is replaced as a whole.
fn path_of(setting: &str) -> Vec<String> {
    let mut path = Vec::new();
    let mut key = String::new();
    let mut characters = setting.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => key.extend(characters.next()),
            '.' => path.push(std::mem::take(&mut key)),
            '=' | '[' => break,
            other => key.push(other),
        }
    }
    path.push(key);
    path
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_sites_values_win_over_a_setting() {
        let site = json!({"image": {"tag": "2"}, "a.b": 1, "list": [], "off": null});
        for (setting, expected) in [
            ("image.tag=1", true),
            ("image.name=x", false),
            (r"a\.b=2", true),
            ("a.b=2", false),
            ("list[0].x=1", true),
            ("off.inner=1", true),
            ("other=a.b", false),
        ] {
            assert_eq!(is_overridden(&Setting::Set(setting.into()), &site), expected, "{setting}");
        }
    }
}
