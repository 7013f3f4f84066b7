//! Follows GitOps objects to the texts that they install, and those texts' objects in turn. Each round renders in parallel.

use super::gitops::{
    self, Checkouts, Context, GoTemplates, Installation, Installer, Lineage, Objects, Target, label_of,
};
use super::list::{Gap, Gaps};
use super::memo::Memo;
use super::reader::Reader;
use super::search::Reading;
use super::{Searched, limits, parallel};
use ociseed_base::Problem;
use ociseed_registry::digest::Digest;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Walk<'a> {
    reader: &'a Reader<'a>,
    checkouts: &'a Checkouts,
    templates: &'a GoTemplates,
    pub gaps: Gaps,
    texts: Vec<Arc<Searched>>,
    objects: Objects,
    waiting: Vec<Waiting>,
    /// Two clusters may install one text with different ConfigMaps beside it. So it is followed once from each starting folder.
    followed_texts: BTreeSet<(PathBuf, Digest)>,
    known_texts: BTreeSet<Digest>,
    /// The files and folders of the checkouts that some object has rendered.
    taken_in: BTreeSet<PathBuf>,
    /// The labels of the objects that have been rendered, and of those that their values are from.
    followed_objects: BTreeSet<String>,
    targets_followed: usize,
    rendered: Memo<Digest, Rendered>,
}

struct Waiting {
    installer: Installer,
    object: Value,
    lineage: Lineage,
}

#[derive(Clone, Default)]
struct Rendered {
    texts: Vec<Arc<Searched>>,
    gaps: Vec<Gap>,
    claims: Vec<PathBuf>,
}

/// Whether an object that lacks another one waits for it.
#[derive(Clone, Copy, PartialEq)]
enum Patience {
    Waits,
    GoesOn,
}

impl<'a> Walk<'a> {
    pub fn new(reader: &'a Reader<'a>, checkouts: &'a Checkouts, templates: &'a GoTemplates) -> Self {
        Self {
            reader,
            checkouts,
            templates,
            gaps: Gaps::default(),
            texts: Vec::new(),
            objects: Objects::default(),
            waiting: Vec::new(),
            followed_texts: BTreeSet::new(),
            known_texts: BTreeSet::new(),
            taken_in: BTreeSet::new(),
            followed_objects: BTreeSet::new(),
            targets_followed: 0,
            rendered: Memo::default(),
        }
    }

    pub fn has_taken_in(&self, path: &Path) -> bool {
        self.taken_in.contains(path)
    }

    /// Lets other objects refer to these.
    pub fn learn_of(&mut self, lineage: &Lineage, objects: &[Value]) {
        for object in objects {
            self.objects.add(lineage, object);
        }
    }

    pub fn add(&mut self, text: Arc<Searched>, lineage: Lineage) {
        let digest = Digest::of(&text.input.bytes);
        if !self.followed_texts.insert((lineage.start.clone(), digest.clone())) {
            return;
        }
        self.learn_of(&lineage, &text.objects);
        for object in &text.objects {
            if let Some(installer) = Installer::of(object) {
                self.waiting.push(Waiting { installer, object: object.clone(), lineage: lineage.clone() });
            }
        }
        if self.known_texts.insert(digest) {
            self.texts.push(text);
        }
    }

    /// Releases wait too, since a nearer ConfigMap or source may still turn up in any folder.
    pub fn follow_what_is_ready(&mut self) {
        while self.round(Installer::Application, Patience::Waits)
            || self.round(Installer::ApplicationSet, Patience::Waits)
        {}
    }

    pub fn follow_all(&mut self) {
        loop {
            self.follow_what_is_ready();
            let rounds = [
                (Installer::ApplicationSet, Patience::GoesOn),
                (Installer::Foreign, Patience::Waits),
                (Installer::Foreign, Patience::GoesOn),
            ];
            if !rounds.into_iter().any(|(last, patience)| self.round(last, patience)) {
                return;
            }
        }
    }

    /// Follows the waiting objects up to the kind `last`. Gives whether there were any.
    fn round(&mut self, last: Installer, patience: Patience) -> bool {
        let due: Vec<Waiting> = self.waiting.extract_if(.., |waiting| waiting.installer <= last).collect();
        let installations = parallel::map(&due, |waiting| self.read(waiting));
        let mut ready = Vec::new();
        for (waiting, mut installation) in due.into_iter().zip(installations) {
            if installation.lacks_an_object && patience == Patience::Waits {
                self.waiting.push(waiting);
                continue;
            }
            self.targets_followed += installation.targets.len();
            if self.targets_followed > limits::FOLLOWED {
                installation.targets.clear();
                installation.unread.insert(format!("it is past the limit of {} charts and folders", limits::FOLLOWED));
            }
            ready.push((label_of(&waiting.object), waiting.lineage, installation));
        }

        let jobs = ready.iter().flat_map(|(label, lineage, installation)| {
            installation.targets.iter().map(move |target| (label, lineage, target))
        });
        let jobs: Vec<_> = jobs.collect();
        let results = parallel::map(&jobs, |(label, _, target)| self.render(target, label));
        for ((label, lineage, _), rendered) in jobs.into_iter().zip(results) {
            self.taken_in.extend(rendered.claims);
            self.gaps.extend(label, rendered.gaps);
            // The files of one folder are as near to each other as the documents of one text.
            let below = lineage.then(self.followed_texts.len());
            for text in rendered.texts {
                self.add(text, below.clone());
            }
        }

        let has_followed_any = !ready.is_empty();
        for (label, _, installation) in ready {
            self.gaps.extend(&label, installation.unread.into_iter().map(Gap::Unread));
            self.followed_objects.extend(installation.inputs.into_iter().chain([label]));
        }
        has_followed_any
    }

    fn read(&self, Waiting { installer, object, lineage }: &Waiting) -> Installation {
        installer.read(
            object,
            &Context { objects: &self.objects, lineage, checkouts: self.checkouts, templates: self.templates },
        )
    }

    /// Many clusters get the same target, which is then rendered once.
    fn render(&self, target: &Target, label: &str) -> Rendered {
        self.rendered.get(Digest::of(format!("{label} {target:?}").as_bytes()), || {
            let mut rendered = Rendered { claims: gitops::claims(target), ..Rendered::default() };
            let followed = match gitops::render(target, label, self.reader, self.checkouts) {
                Ok(followed) => followed,
                Err(cause) => return Rendered { gaps: vec![Gap::unread(&Problem::from(cause))], ..rendered },
            };
            rendered.gaps = followed.gaps;
            for input in followed.inputs {
                match Searched::of(input) {
                    Ok(text) => rendered.texts.push(text.into()),
                    Err(problem) => rendered.gaps.push(Gap::unread(&problem)),
                }
            }
            rendered
        })
    }

    pub fn finish(mut self) -> Reading {
        // What was rendered from an object is the truth, and its values are only fragments of that.
        for unread in &self.gaps.unread {
            self.followed_objects.remove(&unread.name);
        }
        Reading { searched: self.texts, gaps: self.gaps, settled: self.followed_objects }
    }
}
