//! The command line's values for helm, and which chart each is for.

use super::flags;
use ociseed_base::WrongCall;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const EVERY_CHART: &str = "*";

#[derive(Clone, Default)]
pub struct Values {
    /// The chart that it is for if that is said, helm's flag, and its value.
    settings: Vec<(Option<String>, &'static str, OsString)>,
    /// For every chart.
    pub arguments: Vec<OsString>,
}

impl Values {
    pub fn new<'a>(settings: impl Iterator<Item = (&'static str, &'a OsStr)>, arguments: Vec<OsString>) -> Self {
        let scoped = |(flag, value)| {
            scope(value).map_or((None, flag, value.into()), |(chart, rest)| (Some(chart), flag, rest.into()))
        };
        Self { settings: settings.map(scoped).collect(), arguments }
    }

    /// For the one chart that is given as a PATH, whatever the values look like. It has been downloaded already.
    pub fn for_one(settings: Vec<(&'static str, OsString)>, arguments: &[OsString]) -> Self {
        let arguments = flags::without_download_flags(arguments);
        Self { settings: settings.into_iter().map(|(flag, value)| (None, flag, value)).collect(), arguments }
    }

    pub fn has_settings(&self) -> bool {
        !self.settings.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.arguments.is_empty()
    }

    /// For the chart that has these `names`. Values that name no chart are for the one that `is_given` as a PATH.
    pub fn for_chart(&self, names: &[String], is_given: bool) -> Vec<OsString> {
        let is_meant =
            |chart: &Option<String>| chart.as_ref().map_or(is_given, |own| own == EVERY_CHART || names.contains(own));
        let own = self.settings.iter().filter(|(chart, ..)| is_meant(chart));
        own.flat_map(|(_, flag, value)| [flag.into(), value.clone()]).chain(self.arguments.clone()).collect()
    }

    /// `given` has a name for each chart that is a PATH, or is in one.
    pub fn check_unscoped(&self, given: &[String]) -> Result<(), WrongCall> {
        match given {
            [_] => Ok(()),
            _ if self.settings.iter().all(|(chart, ..)| chart.is_some()) => Ok(()),
            [] => Err(no_chart()),
            [first, ..] => Err(WrongCall(format!(
                "there are {} charts, so say which one each value is for, as in --values {first}:FILE, or '*:FILE' for all",
                given.len()
            ))),
        }
    }

    /// `known` are all the names of the charts and releases that were met.
    pub fn check_scoped(&self, known: &BTreeSet<String>) -> Result<(), WrongCall> {
        let mut charts = self.settings.iter().filter_map(|(chart, ..)| chart.as_ref());
        match charts.find(|own| *own != EVERY_CHART && !known.contains(*own)) {
            _ if known.is_empty() && !self.is_empty() => Err(no_chart()),
            Some(chart) => {
                let names = Vec::from_iter(known.iter().map(String::as_str)).join(", ");
                Err(WrongCall(format!(
                    "a value is for {chart}, and there is no such chart or release; there are {names}"
                )))
            }
            None => Ok(()),
        }
    }
}

fn no_chart() -> WrongCall {
    WrongCall("values are for a chart, and none was given; a chart is a folder with a Chart.yaml, or its .tgz".into())
}

/// Splits `CHART:REST`. A URL and a file whose own name has a colon stay whole.
fn scope(value: &OsStr) -> Option<(String, &OsStr)> {
    let (chart, rest) = value.as_bytes().split_at(value.as_bytes().iter().position(|byte| *byte == b':')?);
    let is_name = !chart.is_empty() && chart.iter().all(|byte| byte.is_ascii_alphanumeric() || b"*_-./".contains(byte));
    let chart = String::from_utf8_lossy(chart).trim_start_matches("./").trim_end_matches('/').into();
    (is_name && !rest.starts_with(b"://") && !Path::new(value).exists()).then(|| (chart, OsStr::from_bytes(&rest[1..])))
}
