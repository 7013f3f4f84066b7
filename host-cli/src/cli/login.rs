//! The flags that say which cluster is meant, as whom, and which seed in it.

use super::values::{duration, namespace, seed_name};
use anyhow::Result;
use clap::Args;
use ociseed_cluster::{Command, OCISEED, Request, Seed};
use ociseed_kube::Connection;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Login {
    /// As for kubectl: $KUBECONFIG, then ~/.kube/config, then the pod's own account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate
    #[arg(long, value_name = "GROUP")]
    as_group: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    #[command(flatten)]
    pub login: Login,
    /// How long to wait for each step, such as 90s or 10m
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = duration)]
    pub timeout: Duration,
}

impl Access {
    pub fn added_to(&self, mut request: Request) -> Request {
        request.seed.login_flags = self.login.flags();
        request.timeout = self.timeout;
        request
    }
}

impl Login {
    pub fn connection(&self) -> Connection {
        let Self { kubeconfig, context, as_user, as_group } = self;
        Connection {
            kubeconfig: kubeconfig.clone(),
            context: context.clone(),
            as_user: as_user.clone(),
            as_groups: as_group.clone(),
        }
    }

    /// As they are typed, each after a space. kubectl takes them too.
    pub fn flags(&self) -> String {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.to_string_lossy().into_owned());
        let mut given =
            vec![("kubeconfig", kubeconfig), ("context", self.context.clone()), ("as", self.as_user.clone())];
        for group in &self.as_group {
            given.push(("as-group", Some(group.clone())));
        }
        let mut text = String::new();
        for (flag, value) in given {
            if let Some(value) = value
                && let Ok(quoted) = shlex::try_quote(&value)
            {
                text += &format!(" --{flag} {quoted}");
            }
        }
        text
    }
}

#[derive(Args)]
#[command(next_help_heading = "Seed")]
pub struct Identity {
    /// The seed's namespace
    ///
    /// It is created if absent. `down` deletes it only if ociseed made it, and nothing else is in it.
    #[arg(short, long, value_name = "NAME", default_value = OCISEED, value_parser = namespace)]
    namespace: String,
    /// Tells apart seeds that share a namespace
    #[arg(long, default_value = "seed", value_parser = seed_name)]
    name: String,
}

impl Identity {
    pub fn seed(&self) -> Seed {
        Seed { name: self.name.clone(), namespace: self.namespace.clone(), login_flags: String::new() }
    }
}

/// What follows `seed://`.
pub fn seed_source(written: &str, login: &Login) -> Result<Seed, String> {
    let (namespace_part, name_part) = written.split_once('/').unwrap_or((OCISEED, written));
    let explain = |why: &str| format!("seed://{written} is not like seed://[NAMESPACE/]NAME: {why}");
    let namespace = namespace(namespace_part).map_err(explain)?;
    let name = seed_name(name_part).map_err(|why| explain(&why))?;
    Ok(Seed { name, namespace, login_flags: login.flags() })
}

/// For the commands that start no seed.
#[derive(Args)]
pub struct Existing {
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    pub access: Access,
}

impl Existing {
    pub fn request(&self, command: Command) -> Request {
        self.access.added_to(Request::new(self.identity.seed(), command))
    }
}
