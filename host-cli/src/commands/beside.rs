//! What `pack` puts beside the chunks: an application's values and manifests, a backup's history, and the program.

use super::open::Listed;
use super::{Context, admission, backup};
use crate::cli;
use anyhow::{Context as _, Result, bail, ensure};
use ociseed_base::{Problem, WrongCall};
use ociseed_images::artifacts::application;
use ociseed_images::artifacts::install::Input;
use ociseed_images::pack::beside::{self, Beside};

/// Read before a download that may take an hour.
pub fn program(arguments: &cli::Pack) -> Result<Option<Vec<u8>>> {
    let Some(given) = &arguments.with_program else { return Ok(None) };
    let path = match given {
        Some(path) => path.clone(),
        None => std::env::current_exe()?,
    };
    let bytes = std::fs::read(&path).with_context(|| format!("--with-program {}", path.display()))?;
    if ociseed_node::arch_of_static_program(&bytes).is_none() {
        let problem = Problem::new(format!(
            "--with-program: {} is not a static program for Linux, so it may not run at the site",
            path.display()
        ));
        bail!(problem.hint("give it the ociseed of a release's archive, which `make dist` builds"));
    }
    Ok(Some(bytes))
}

/// Where a declaration is an application, this also adds the artifact of that to the images.
pub async fn gather(
    listed: &mut Listed,
    program: Option<Vec<u8>>,
    arguments: &cli::Pack,
    context: &Context<'_>,
) -> Result<Beside> {
    let Listed { images, origins, declared } = listed;
    let mut files = Beside::default();

    let mut installs = admission::installs_in(origins)?;
    let present = application::all_in(images)?;
    installs.0.retain(|artifact, _| present.iter().any(|application| application.digest == *artifact));
    if let Some(application) = declared.application()? {
        ensure!(
            !arguments.sources.keep_going,
            WrongCall("a version of an application is whole or nothing, so leave out --keep-going".into())
        );
        for entry in &application.entries {
            if let Input::Chart { archive, .. } = &entry.from {
                ensure!(
                    images.content.blobs.contains_key(archive),
                    "the chart that {} installs has been left out",
                    entry.release
                );
            }
        }
        let artifact = application::add_to(images, &application.name, &application.version)?;
        installs.0.insert(artifact, application.entries.clone());
    }
    if !installs.0.is_empty() {
        files.add(beside::INSTALL, installs.to_bytes())?;
    }

    let carried = |name| origins.payloads().find(|payload| payload.beside.has(name)).map(|payload| &payload.beside);
    // A part of a seed is meant for somebody else, and is no backup.
    if origins.carriers.len() == 1 && !arguments.sources.chooses_a_part() && arguments.since.is_empty() {
        let history = match carried(beside::HISTORY) {
            Some(source) => source.read(beside::HISTORY)?,
            None => backup::of_the_source(context).await?.map(|backup| backup.to_bytes()),
        };
        if let Some(history) = history {
            files.add(beside::HISTORY, history)?;
        }
    }

    let program = match carried(beside::PROGRAM) {
        Some(source) if program.is_none() => source.read(beside::PROGRAM)?,
        _ => program,
    };
    if let Some(program) = program {
        files.add(beside::PROGRAM, program)?;
    }
    Ok(files)
}
