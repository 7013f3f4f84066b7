//! Kubernetes manifests: which images they need, and the same manifests for another registry.
//!
//! `input` reads or renders them, and `find` searches their `yaml`. From that, `list` makes the list of images, `cover`
//! holds the list against sources, and `rewrite` changes the names. Only `input` and `render` do I/O.

mod cover;
mod find;
mod input;
mod limits;
mod list;
mod name;
mod render;
mod rewrite;
#[cfg(test)]
mod tests;
mod yaml;

pub use cover::Held;
pub use list::List;
pub use render::Values;
pub use rewrite::{Address, Plan, rewrite};

use crate::events::Events;
use crate::problem::{Problem, refuse_for};
use anyhow::Result;
use find::{Finding, Mention};
use input::Input;
use list::Location;
use std::collections::BTreeSet;
use std::path::PathBuf;
use yaml::{Error, Lines};

/// helm puts this before each document.
const TEMPLATE_COMMENT: &str = "\n# Source: ";

/// One file or rendered text, and what was found in it.
pub struct Searched {
    input: Input,
    mentions: Vec<Mention>,
    has_objects: bool,
    lines: Lines,
    /// Where each of helm's comments begins.
    templates: Vec<usize>,
}

/// Blocks. It reports all files that cannot be read as YAML at once.
pub fn search(paths: &[PathBuf], values: &Values, events: &Events) -> Result<Vec<Searched>> {
    let (mut all, mut problems) = (Vec::new(), Vec::new());
    for input in input::read(paths, values, events)? {
        match Searched::of(input) {
            Ok(searched) => all.push(searched),
            Err(problem) => problems.push(problem),
        }
    }
    refuse_for(problems)?;
    Ok(all)
}

/// All in `text` that is or may be the name of an image. `None` if it is not YAML.
pub fn possible_images(text: &str) -> Option<BTreeSet<String>> {
    let name = |mention: Mention| match mention.finding {
        Finding::Image(name, _) | Finding::HostAndPath(name, _) => name.to_string(),
        Finding::Doubt(text) => text,
    };
    Some(find::search(text).ok()?.mentions.into_iter().map(name).collect())
}

/// An empty pipe, or a list of names, must not pass for manifests that need nothing.
pub fn require_objects(all: &[Searched]) -> Result<(), Problem> {
    let Some(first) = all.first().filter(|_| !all.iter().any(|searched| searched.has_objects)) else { return Ok(()) };
    let problem = Problem::new(format!("{}: it holds no Kubernetes object", first.input.label));
    Err(if first.input.text.trim().is_empty() {
        problem
    } else {
        problem.hint("a list of names goes to --images FILE")
    })
}

impl Searched {
    fn of(input: Input) -> Result<Self, Problem> {
        let lines = Lines::of(&input.text);
        let find::Search { mentions, has_objects } = find::search(&input.text).map_err(|error| {
            let (Error::Syntax { offset, message } | Error::Limit { offset, message }) = &error;
            let rendered = if input.is_rendered { " of the rendered text" } else { "" };
            let problem = Problem::new(format!("{}:{}{rendered}: {message}", input.label, lines.number(*offset)));
            match error {
                Error::Limit { .. } => problem,
                _ if input.text.contains('\0') => problem.hint("it is not text; UTF-16 needs its byte-order mark"),
                _ if input.text.contains("{{") && !input.is_rendered => {
                    problem.hint("if it is a chart's template, give the folder that has the Chart.yaml")
                }
                _ => problem.hint("it is not valid YAML or JSON; correct that line or the one before it"),
            }
        })?;
        let templates =
            input.text.match_indices(TEMPLATE_COMMENT).map(|(at, _)| at).filter(|_| input.is_rendered).collect();
        Ok(Self { input, mentions, has_objects, lines, templates })
    }

    fn locate(&self, mention: &Mention) -> Location {
        let comment = self.templates[..self.templates.partition_point(|at| *at < mention.start)].last();
        let template = comment.and_then(|at| self.input.text[at + TEMPLATE_COMMENT.len()..].lines().next());
        Location {
            file: self.input.label.clone(),
            line: self.lines.number(mention.start),
            template: template.map(String::from),
            object: mention.object.as_deref().map(String::from),
            reason: mention.reason.clone(),
        }
    }
}
