//! `--only` and `--exclude`: which of the images are meant.

use crate::model::{Images, edit};
use anyhow::{Result, bail};
use glob::Pattern;
use ociseed_base::{Events, Problem};
use ociseed_registry::name::ImageName;

const NAMES_SHOWN: usize = 20;

#[derive(Clone, Default)]
pub struct Choice {
    pub only: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
}

/// A pattern with no tag stands for all of a repository's.
fn matches(pattern: &Pattern, name: &ImageName) -> bool {
    pattern.matches(&name.to_string()) || pattern.matches(&name.repository.to_string())
}

impl Choice {
    fn is_named(&self, name: &ImageName) -> bool {
        self.only.is_empty() || self.only.iter().any(|pattern| matches(pattern, name))
    }

    fn is_excluded(&self, name: &ImageName) -> bool {
        self.exclude.iter().any(|pattern| matches(pattern, name))
    }

    pub fn takes(&self, name: &ImageName) -> bool {
        self.is_named(name) && !self.is_excluded(name)
    }

    /// `passed_over` are names that were not even looked up.
    pub fn apply(&self, images: Images, passed_over: &[ImageName], events: &Events) -> Result<Images> {
        if self.only.is_empty() && self.exclude.is_empty() {
            return Ok(images);
        }
        let names = Vec::from_iter(images.named.iter().map(|image| &image.name).chain(passed_over).cloned());
        for (flag, patterns) in [("only", &self.only), ("exclude", &self.exclude)] {
            for pattern in patterns.iter().filter(|pattern| !names.iter().any(|name| matches(pattern, name))) {
                let example = names.first().map(|name| format!(", such as {name}")).unwrap_or_default();
                events
                    .warning(format!("--{flag} '{pattern}' matches no image; it is held against full names{example}"));
            }
        }
        let kept = edit::keep(images, |image| self.is_named(&image.name), |image| self.is_excluded(&image.name));
        if kept.named.is_empty() {
            let shown = names.iter().take(NAMES_SHOWN).map(ToString::to_string);
            bail!(Problem::new("--only and --exclude leave none of these images:").details(shown));
        }
        Ok(kept)
    }
}
