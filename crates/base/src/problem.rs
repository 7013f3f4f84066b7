//! An error with details and a way out, laid out the same everywhere.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub message: String,
    pub details: Vec<String>,
    pub hints: Vec<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), details: Vec::new(), hints: Vec::new() }
    }

    /// Tells each distinct one of `others` and `last`.
    pub fn all(others: Vec<Self>, last: Self) -> Self {
        let mut distinct = Vec::new();
        for problem in others.into_iter().filter(|other| *other != last) {
            distinct.extend((!distinct.contains(&problem)).then_some(problem));
        }
        if distinct.is_empty() {
            return last;
        }
        let heading = Self::new(format!("{} are in the way", count(distinct.len() + 1, "problem")));
        distinct.into_iter().chain([last]).fold(heading, Self::including)
    }

    pub fn details(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details);
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        let hint = hint.into();
        if !self.hints.contains(&hint) {
            self.hints.push(hint);
        }
        self
    }

    /// For a heading that is followed by a list, and means nothing without one.
    pub fn if_it_has_details(self) -> Option<Self> {
        if self.details.is_empty() { None } else { Some(self) }
    }

    pub fn fail_if_it_has_details(self) -> Result<(), Self> {
        if self.details.is_empty() { Ok(()) } else { Err(self) }
    }

    /// Takes `other` in as a detail, with its hints.
    pub fn including(self, other: Self) -> Self {
        other.hints.iter().fold(self.details(other.lines()), Self::hint)
    }

    /// Takes each of `others` in, after the name of what it is about.
    pub fn including_each(self, others: impl IntoIterator<Item = (impl fmt::Display, Self)>) -> Self {
        let named =
            others.into_iter().map(|(name, other)| Self { message: format!("{name}: {}", other.message), ..other });
        named.fold(self, Self::including)
    }

    /// Its message, and the start of its details. Those of a program that has failed may begin with its warnings.
    pub fn in_one_line(&self) -> String {
        let start = self.details.iter().position(|line| line.starts_with("Error")).unwrap_or(0);
        let details =
            self.details[start..].iter().map(|line| line.trim()).filter(|line| !line.starts_with("Use --debug"));
        let details = details.collect::<Vec<_>>().join(" ");
        if details.is_empty() {
            return self.message.clone();
        }
        format!("{}: {details:.400}", self.message.trim_end_matches(':'))
    }

    /// Its message, and its details set in below that.
    pub fn lines(&self) -> Vec<String> {
        [self.message.clone()].into_iter().chain(self.details.iter().map(|detail| format!("  {detail}"))).collect()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.details.iter().try_for_each(|detail| write!(f, "\n  {detail}"))?;
        self.hints.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Problem {}

/// The error's context goes before its message, and its details and hints stay apart.
impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        let mut problem = Self::new("");
        let mut messages = Vec::new();
        for cause in error.chain() {
            let wrapped = cause.downcast_ref::<std::io::Error>().and_then(|own| own.get_ref()?.downcast_ref());
            match cause.downcast_ref::<Self>().or(wrapped) {
                Some(own) => {
                    messages.push(own.message.clone());
                    problem = own.clone();
                }
                None => messages.push(cause.to_string()),
            }
        }
        Self { message: messages.join(": "), ..problem }
    }
}

/// The images and sources that cannot be had, each with its name.
#[derive(Clone, Debug, Default)]
pub struct Failures(pub Vec<(String, Problem)>);

impl Failures {
    pub fn note<T>(&mut self, name: &str, outcome: anyhow::Result<T>) -> Option<T> {
        outcome.map_err(|cause| self.0.push((name.into(), cause.into()))).ok()
    }

    pub fn under(self, heading: String) -> Problem {
        self.0.into_iter().map(|(_, problem)| problem).fold(Problem::new(heading), Problem::including)
    }

    /// Fails with all of them at once, if there are any. `others` says whether anything else can be had.
    pub fn refuse(mut self, others: bool) -> Result<(), Problem> {
        let problem = match self.0.len() {
            0 => return Ok(()),
            1 => self.0.remove(0).1,
            number => self.under(format!("{number} of the images cannot be had:")),
        };
        Err(if others { problem.hint("--keep-going does the job for the others") } else { problem })
    }
}

/// Fails with all of `problems` at once, if there are any.
pub fn refuse_for(mut problems: Vec<Problem>) -> Result<(), Problem> {
    problems.pop().map_or(Ok(()), |last| Err(Problem::all(problems, last)))
}

/// A call that clap accepts but that makes no sense. It exits with status 2.
#[derive(Debug)]
pub struct WrongCall(pub String);

impl fmt::Display for WrongCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

/// `1 image`, `2 images`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
