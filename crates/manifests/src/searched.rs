//! One file or rendered text, and what was found in it.

use super::find::{self, Mention};
use super::gitops;
use super::input::Input;
use super::list::Location;
use super::yaml::{Error, Lines};
use ociseed_base::Problem;
use serde_json::Value;

/// helm puts this before each document.
const TEMPLATE_COMMENT: &str = "\n# Source: ";

pub struct Searched {
    pub(super) input: Input,
    pub(super) mentions: Vec<Mention>,
    pub(super) has_objects: bool,
    /// Those that install something or give rights, and what those may refer to. Of any other it has only the kind.
    pub(super) objects: Vec<Value>,
    lines: Lines,
    /// Where each of helm's comments begins.
    templates: Vec<usize>,
}

impl Searched {
    pub(super) fn of(input: Input) -> Result<Self, Problem> {
        let lines = Lines::of(&input.text);
        let find::Search { mentions, has_objects, objects } =
            find::search(&input.text, |kind| gitops::is_of_interest(kind) || kind.ends_with("Role")).map_err(
                |error| {
                    let (Error::Syntax { offset, message } | Error::Limit { offset, message }) = &error;
                    let rendered = if input.is_rendered { " of the rendered text" } else { "" };
                    let problem =
                        Problem::new(format!("{}:{}{rendered}: {message}", input.label, lines.number(*offset)));
                    match error {
                        Error::Limit { .. } => problem,
                        _ if input.text.contains('\0') => {
                            problem.hint("it is not text; UTF-16 needs its byte-order mark")
                        }
                        _ if input.text.contains("{{") && !input.is_rendered => {
                            problem.hint("if it is a chart's template, give the folder that has the Chart.yaml")
                        }
                        _ => problem.hint("it is not valid YAML or JSON; correct that line or the one before it"),
                    }
                },
            )?;
        let templates =
            input.text.match_indices(TEMPLATE_COMMENT).map(|(at, _)| at).filter(|_| input.is_rendered).collect();
        Ok(Self { input, mentions, has_objects, objects, lines, templates })
    }

    pub(super) fn locate(&self, mention: &Mention) -> Location {
        let comment = self.templates[..self.templates.partition_point(|at| *at < mention.start)].last();
        let template = comment.and_then(|at| self.input.text[at + TEMPLATE_COMMENT.len()..].lines().next());
        let is_listed = template.is_some_and(|template| template.ends_with("/Chart.yaml"));
        Location {
            file: self.input.label.clone(),
            line: self.lines.number(mention.start),
            template: template.map(String::from),
            object: mention.object.as_deref().map(String::from),
            reason: if is_listed { "the chart lists it among its images".into() } else { mention.reason.clone() },
        }
    }
}
