//! Makes a plan, and refuses all that can be known to fail. It changes nothing.

use crate::helm::{Helm, flag};
use crate::objects::{self, Object};
use crate::plan::{Action, Chart, Plan, Step};
use crate::post_render::Job;
use crate::releases::{Status, Stored};
use crate::{Result, values};
use anyhow::Context;
use futures::future::join_all;
use ociseed_base::{Problem, refuse_for};
use ociseed_cluster::history::{Application, ApplicationState, Release, ReleaseName, SiteValues, Version};
use ociseed_cluster::{Lost, Session};
use ociseed_images::artifacts::chart::UNPACKED_BYTES;
use ociseed_images::artifacts::install::{Entry, Input, Setting};
use ociseed_images::platform::PlatformFilter;
use ociseed_images::{Images, download};
use ociseed_manifests::{Held, Pinning, list_in, private_folder, yaml};
use ociseed_registry::digest::Digest;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

/// One version of an application, and the seed as it is going to be.
pub struct Stick<'a> {
    pub application: &'a str,
    pub entries: &'a [Entry],
    pub images: &'a Images,
    pub pinning: &'a Pinning,
    /// The names that this stick gives to another image than the seed has now.
    pub moved: &'a BTreeSet<String>,
    pub site_values: &'a SiteValues,
    /// By the name of a release, its key in there.
    pub site_value_keys: &'a BTreeMap<String, String>,
    /// `--adopt`.
    pub adopts: bool,
}

struct Preparer<'a> {
    session: &'a Session,
    helm: &'a Helm,
    stick: &'a Stick<'a>,
    known: Option<&'a Application>,
    /// The flags that tell `helm template` what the cluster is like.
    capabilities: Vec<OsString>,
}

/// `known` is what the history says of the application.
pub async fn for_a_stick(
    session: &Session,
    helm: &Helm,
    stick: &Stick<'_>,
    known: Option<&Application>,
) -> Result<Plan> {
    let preparer = Preparer { session, helm, stick, known, capabilities: capabilities(session).await? };
    let mut steps = Vec::new();
    let mut problems = Vec::new();
    for outcome in join_all(stick.entries.iter().map(|entry| preparer.step(entry))).await {
        match outcome {
            Ok(step) => steps.push(step),
            Err(failure) => problems.push(*failure.problem),
        }
    }
    refuse_for(problems)?;

    let mut plan = with_what_goes(session, stick.application, steps, known).await?;
    for release in known.iter().flat_map(|known| known.current.site_values.keys()) {
        let is_still_a_chart = |entry: &Entry| entry.release == *release && matches!(entry.from, Input::Chart { .. });
        if !stick.entries.iter().any(is_still_a_chart) {
            plan.losses.insert(Lost::SiteValues(Some(release.clone())));
        }
    }
    Ok(plan)
}

/// For going back to the `target` version of the application `name`.
pub async fn for_a_rollback(session: &Session, name: &str, known: &Application, target: &Version) -> Result<Plan> {
    let mut steps = Vec::new();
    for release in &target.releases {
        let stored = Stored::read(session, &release.name).await?;
        let Some(revision) = stored.last_with(&release.fingerprint) else {
            let problem =
                Problem::new(format!("Helm no longer has {} as it was in {name} {}", release.name, target.number));
            return Err(problem.hint("apply that version's stick with --force").into());
        };
        ensure_it_is_ours(&stored, name)?;
        ensure_no_helm_is_at_work(&stored, Some(known))?;
        let objects = stored.objects_of(revision).await?;
        steps.push(Step { release: release.clone(), action: Action::RollBack(revision.number), objects, stored });
    }
    let mut plan = with_what_goes(session, name, steps, Some(known)).await?;
    // Those of a version that has failed may be its very cause.
    if known.state.is_good() {
        for (release, key) in &known.current.site_values {
            if target.site_values.get(release) != Some(key) {
                plan.losses.insert(Lost::SiteValues(Some(format!("{release} that came after {}", target.number))));
            }
        }
    }
    Ok(plan)
}

/// Adds the releases that have no step any more, and all that would be lost.
async fn with_what_goes(session: &Session, name: &str, steps: Vec<Step>, known: Option<&Application>) -> Result<Plan> {
    let mut losses = BTreeSet::new();
    for step in &steps {
        if !step.stored.is_deployed_with(&step.release.fingerprint) {
            losses.extend(objects::lost_data(&step.stored.live_objects().await?, &step.objects));
        }
    }
    let mut to_uninstall = Vec::new();
    for release in known.iter().flat_map(|known| &known.releases) {
        if steps.iter().any(|step| step.release.name == *release) {
            continue;
        }
        let stored = Stored::read(session, release).await?;
        if stored.is_installed() && stored.belongs_to(name) {
            ensure_no_helm_is_at_work(&stored, known)?;
            losses.insert(Lost::Release(release.to_string()));
            losses.extend(objects::lost_data(&stored.live_objects().await?, &[]));
            to_uninstall.push(stored);
        }
    }
    // What was installed later may need what came before it.
    let position = |stored: &Stored| known?.current.releases.iter().position(|release| release.name == stored.name);
    to_uninstall.sort_by_key(|stored| std::cmp::Reverse(position(stored)));
    Ok(Plan { application: name.into(), steps, to_uninstall, losses })
}

fn ensure_it_is_ours(stored: &Stored, application: &str) -> Result<(), Problem> {
    let Some(latest) = stored.latest() else { return Ok(()) };
    let owner = match &latest.application {
        Some(owner) if owner == application => return Ok(()),
        Some(other) => format!("belongs to the application {other}"),
        None => "was not installed by ociseed".into(),
    };
    let problem = Problem::new(format!("the Helm release {} exists, and {owner}", stored.name));
    Err(problem.hint("`apply --adopt` takes it over, and replaces its chart and its values"))
}

/// A release of ours is pending for good only if the history says that a run did not finish.
fn ensure_no_helm_is_at_work(stored: &Stored, known: Option<&Application>) -> Result<(), Problem> {
    let was_cut_short = known.is_some_and(|known| {
        matches!(known.state, ApplicationState::Unfinished | ApplicationState::Failed)
            && known.releases.contains(&stored.name)
    });
    if stored.status() != Some(Status::Pending) || was_cut_short {
        return Ok(());
    }
    let ReleaseName { namespace, name } = &stored.name;
    let problem = Problem::new(format!("another helm is changing the release {}, or was killed in that", stored.name));
    Err(problem.hint(format!("let it finish; if none is running, `helm rollback {name} -n {namespace}` ends that")))
}

async fn capabilities(session: &Session) -> Result<Vec<OsString>> {
    let (version, resources) = tokio::join!(session.api.version(), session.api.discover(None));
    let version = version.context("cannot read the version of Kubernetes")?;
    let mut flags = vec![flag("--kube-version", yaml::text(&version["gitVersion"]))];
    // Discovery fails while any extension of the API is down. The post-renderer still sees what helm really installs.
    let mut api_versions = BTreeSet::new();
    for (resource, _) in resources.unwrap_or_default() {
        api_versions.insert(format!("{}/{}", resource.api_version, resource.kind));
        api_versions.insert(resource.api_version);
    }
    flags.extend(api_versions.iter().map(|api_version| flag("--api-versions", api_version)));
    Ok(flags)
}

impl Preparer<'_> {
    async fn step(&self, entry: &Entry) -> Result<Step> {
        let Stick { application, pinning, .. } = self.stick;
        let name = ReleaseName { namespace: entry.namespace.clone(), name: entry.release.clone() };
        let stored = Stored::read(self.session, &name).await?;
        if !self.stick.adopts {
            ensure_it_is_ours(&stored, application)?;
        }
        ensure_no_helm_is_at_work(&stored, self.known)?;

        let label = &entry.release;
        let folder = private_folder().context("cannot make a scratch folder")?;
        let arguments = self.write_the_chart(entry, folder.path()).await?;
        let rendered = match &entry.from {
            Input::Chart { .. } => self.render(&stored, &arguments).await?,
            Input::Manifests(text) => text.clone(),
        };
        let objects = objects::all_in(label, &rendered, &entry.namespace)?;
        self.ensure_the_seed_covers(label, &rendered)?;
        let pinned = pinning.rewrite(label, rendered.into(), &self.session.events)?;
        let job = match &entry.from {
            Input::Chart { .. } => {
                self.ensure_hooks_can_pull(label, &objects)?;
                Job::Pin { label: label.clone(), pinning: (*pinning).clone() }
            }
            Input::Manifests(_) => Job::Emit(String::from_utf8_lossy(&pinned.bytes).into_owned()),
        };

        let inputs = json!([entry, self.stick.site_value_keys.get(label), pinned.names]);
        let fingerprint = Digest::of(inputs.to_string().as_bytes()).hex()[..32].into();
        let action = Action::Install(Box::new(Chart { arguments, job, folder }));
        Ok(Step { release: Release { name, fingerprint }, action, objects, stored })
    }

    /// Writes the chart and its values into `folder`, and gives helm's arguments for those.
    async fn write_the_chart(&self, entry: &Entry, folder: &Path) -> anyhow::Result<Vec<OsString>> {
        let (archive, values, set) = match &entry.from {
            Input::Chart { archive, values, set } => (archive, values, set),
            Input::Manifests(_) => {
                let chart = folder.join("chart");
                std::fs::create_dir(&chart)?;
                let metadata = json!({"apiVersion": "v2", "name": entry.release, "version": "0.0.0"});
                std::fs::write(chart.join("Chart.yaml"), metadata.to_string())?;
                return Ok(vec![chart.into()]);
            }
        };
        let blob = self.stick.images.content.blobs.get(archive);
        let mut blob = blob.with_context(|| format!("the stick lacks the chart of {}", entry.release))?.clone();
        download::all([&mut blob].into_iter(), &self.session.events.without_progress()).await?;
        let chart = folder.join("chart.tgz");
        std::fs::write(&chart, blob.read(UNPACKED_BYTES)?)?;

        let mut arguments: Vec<OsString> = vec![chart.into()];
        let site_values =
            self.stick.site_value_keys.get(&entry.release).and_then(|key| self.stick.site_values.get(key));
        for (number, text) in values.iter().map(String::as_str).chain(site_values).enumerate() {
            let file = folder.join(format!("values-{number}.yaml"));
            std::fs::write(&file, text)?;
            // helm reads the flag's value as a list in CSV.
            arguments.push(flag("--values", format!("\"{}\"", file.to_string_lossy().replace('"', "\"\""))));
        }
        let site_values = yaml::values(site_values.unwrap_or_default().as_bytes()).unwrap_or_default();
        for setting in set.iter().filter(|setting| !values::is_overridden(setting, &site_values)) {
            arguments.push(match setting {
                Setting::Set(text) => flag("--set", text),
                Setting::SetJson(text) => flag("--set-json", text),
            });
        }
        Ok(arguments)
    }

    /// With the hooks, but without the tests, which `apply` does not run.
    async fn render(&self, stored: &Stored, chart: &[OsString]) -> anyhow::Result<String> {
        let ReleaseName { namespace, name } = &stored.name;
        let mut arguments: Vec<OsString> = vec!["template".into(), name.into()];
        arguments.extend_from_slice(chart);
        arguments.extend([flag("--namespace", namespace), "--skip-tests".into()]);
        arguments.extend_from_slice(&self.capabilities);
        let verb = format!("render {name}");
        if !stored.is_installed() {
            return self.helm.run(&verb, &arguments).await;
        }
        arguments.push("--is-upgrade".into());
        if let Ok(rendered) = self.helm.run(&verb, &arguments).await {
            return Ok(rendered);
        }
        // A chart may look up the password that its install has made, and refuse an upgrade without that. This is not the first
        // try, since the cluster may still lack the kinds that an earlier entry is about to define.
        arguments.push("--dry-run=server".into());
        self.helm.run(&verb, &arguments).await
    }

    fn ensure_the_seed_covers(&self, label: &str, rendered: &str) -> Result<(), Problem> {
        let list = list_in(label, rendered)?;
        let missing = Held::of(self.stick.images).missing(&list, &PlatformFilter::default());
        Problem::new(format!("{label} needs images that neither the stick nor the seed has:"))
            .details(missing.iter().map(ToString::to_string))
            .hint("if the site's values ask for them, add them to `images` in ociseed.yaml, and pack a new version")
            .fail_if_it_has_details()
    }

    fn ensure_hooks_can_pull(&self, label: &str, objects: &[Object]) -> Result<(), Problem> {
        let Stick { pinning, moved, .. } = self.stick;
        if self.helm.post_renders_hooks() {
            return Ok(());
        }
        let mut unreachable = Problem::new(format!("{label}: Helm 3 lets nothing point a hook's image at the seed:"));
        let mut stale = Problem::new(format!(
            "{label}: Helm 3 lets nothing pin a hook's image, and a node may run the old one of these:"
        ));
        for hook in objects.iter().filter(|object| object.is_hook()) {
            let text = hook.json.to_string();
            for image in list_in(label, &text)?.images {
                let line = format!("{}, in {}", image.name, hook.label());
                let below_the_seed = image.name.strip_prefix(&format!("{}/", pinning.registry));
                if below_the_seed.is_none() && !pinning.has_mirror {
                    unreachable.details.push(line);
                } else if moved.contains(below_the_seed.unwrap_or(&image.name)) && !always_pulls(&text, &image.name) {
                    stale.details.push(line);
                }
            }
        }
        unreachable.hint("use Helm 4, or pass --mirror so that the original names work").fail_if_it_has_details()?;
        let seed = &self.session.seed;
        let load = seed.command(if pinning.has_mirror { "load --mirror" } else { "load" });
        stale
            .hint(format!("use Helm 4, or first run {} and {load}", seed.command("add STICK")))
            .fail_if_it_has_details()
    }
}

/// `hook` is its object as JSON. With no policy, Kubernetes always pulls `latest`.
fn always_pulls(hook: &str, image: &str) -> bool {
    let has_policy = |policy: &str| hook.contains(&format!(r#""imagePullPolicy":"{policy}""#));
    !has_policy("IfNotPresent") && (has_policy("Always") || image.ends_with(":latest"))
}
