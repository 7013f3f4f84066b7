//! The error with which the injector ends. The CLI reads it from the pod's status, and decides by its cause alone.

use crate::Error;
use std::fmt;
use std::io::{self, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    DiskFull,
    CannotListen,
    /// A file's owner, its mode or SELinux forbids it.
    Denied,
    /// A file cannot be changed for good: its filesystem is read-only, or the distribution generates it.
    ReadOnly,
    Other,
}

/// What follows the message, for each cause but [`Cause::Other`].
const TAGS: [(Cause, &str); 4] = [
    (Cause::DiskFull, " [disk-full]"),
    (Cause::CannotListen, " [cannot-listen]"),
    (Cause::Denied, " [denied]"),
    (Cause::ReadOnly, " [read-only]"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fatal {
    pub cause: Cause,
    pub message: String,
}

impl Fatal {
    /// `action` is what could not be done, such as "cannot read FILE".
    pub fn of_io(action: &str, error: &io::Error) -> Self {
        Self { cause: cause_of(error), message: format!("{action}: {error}") }
    }

    pub fn cannot_listen(place: &dyn fmt::Display, error: &io::Error) -> Self {
        Self { cause: Cause::CannotListen, message: format!("cannot listen on {place}: {error}") }
    }

    /// Reads the line that [`fmt::Display`] writes. `None` if somebody else has written it, such as the runtime.
    pub fn parse(line: &str) -> Option<Self> {
        let text = line.trim_end().strip_prefix("error: ")?;
        for (cause, tag) in TAGS {
            if let Some(message) = text.strip_suffix(tag) {
                return Some(Self { cause, message: message.into() });
            }
        }
        Some(Self { cause: Cause::Other, message: text.into() })
    }
}

fn cause_of(error: &io::Error) -> Cause {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Cause::DiskFull,
        ErrorKind::PermissionDenied => Cause::Denied,
        ErrorKind::ReadOnlyFilesystem => Cause::ReadOnly,
        _ => Cause::Other,
    }
}

impl From<String> for Fatal {
    fn from(message: String) -> Self {
        Self { cause: Cause::Other, message }
    }
}

impl From<Error> for Fatal {
    fn from(error: Error) -> Self {
        let cause = match &error {
            Error::DiskFull { .. } => Cause::DiskFull,
            Error::Io { cause, .. } => cause_of(cause),
            _ => Cause::Other,
        };
        Self { cause, message: error.to_string() }
    }
}

/// One line, without its end.
impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tag = TAGS.iter().find(|(cause, _)| *cause == self.cause).map_or("", |(_, tag)| tag);
        write!(f, "error: {}{tag}", self.message.replace('\n', " "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_survives_the_way_to_the_cli() {
        for (kind, cause) in [
            (ErrorKind::StorageFull, Cause::DiskFull),
            (ErrorKind::PermissionDenied, Cause::Denied),
            (ErrorKind::ReadOnlyFilesystem, Cause::ReadOnly),
            (ErrorKind::NotFound, Cause::Other),
        ] {
            // The words of a path must not count.
            let fatal = Fatal::of_io("cannot write /the disk is full [denied]", &kind.into());
            assert_eq!(fatal.cause, cause);
            assert_eq!(Fatal::parse(&format!("{fatal}\n")), Some(fatal));
        }
        assert_eq!(Fatal::parse("exec format error"), None);
    }
}
