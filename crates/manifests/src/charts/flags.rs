//! Tells those of the user's arguments for helm that are about a chart's download from those that are about its rendering.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

const WITH_A_VALUE: [&str; 9] = [
    "--version",
    "--username",
    "--password",
    "--ca-file",
    "--cert-file",
    "--key-file",
    "--keyring",
    "--registry-config",
    "--repository-config",
];
const SWITCHES: [&str; 5] = ["--devel", "--verify", "--plain-http", "--pass-credentials", "--insecure-skip-tls-verify"];

/// Each flag with its last value. That of a switch is `true`.
pub type DownloadFlags = BTreeMap<&'static str, OsString>;

pub fn download_flags(arguments: &[OsString]) -> DownloadFlags {
    split(arguments).0
}

pub fn without_download_flags(arguments: &[OsString]) -> Vec<OsString> {
    split(arguments).1
}

pub fn as_arguments(flags: &DownloadFlags) -> Vec<OsString> {
    flags.iter().map(|(flag, value)| [OsStr::new(flag), value].join(OsStr::new("="))).collect()
}

fn split(arguments: &[OsString]) -> (DownloadFlags, Vec<OsString>) {
    let mut flags = DownloadFlags::new();
    let mut others = Vec::new();
    let mut rest = arguments.iter();
    while let Some(argument) = rest.next() {
        let mut parts = argument.as_bytes().splitn(2, |byte| *byte == b'=');
        let name = parts.next().unwrap_or_default();
        let Some(flag) = WITH_A_VALUE.iter().chain(&SWITCHES).find(|flag| flag.as_bytes() == name) else {
            others.push(argument.clone());
            continue;
        };
        let value = match parts.next() {
            Some(value) => OsStr::from_bytes(value).into(),
            None if SWITCHES.contains(flag) => "true".into(),
            None => rest.next().cloned().unwrap_or_default(),
        };
        flags.insert(flag, value);
    }
    (flags, others)
}
