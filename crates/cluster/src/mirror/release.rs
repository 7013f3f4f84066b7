//! CRI-O goes on asking a mirror's port until it is reloaded, and whoever took that port could serve it images. So the port
//! stays ours until a pull has shown that the runtime has let go of it.

use crate::access::PULL_PATIENCE;
use crate::model::{Ledger, Result};
use crate::pods::short_lived::{self, Network};
use crate::pods::{ObjectSettings, Pull, Target};
use crate::run::{Queue, Session, pull};
use ociseed_base::Problem;

/// For a node whose file has been restored.
pub async fn ensure_released(
    session: &Session,
    settings: ObjectSettings<'_>,
    ledger: &Ledger,
    target: Target<'_>,
) -> Result<()> {
    // The runtime may have loaded an older file, which had only some of these.
    let hosts = ledger.hosts.iter().chain(&ledger.marker_host);
    let probes: Vec<String> = hosts.map(|host| format!("{host}/{}", ociseed_registry::probe::IMAGE)).collect();
    if probes.is_empty() {
        return Ok(());
    }
    let network = if ledger.on_host_network { Network::OfTheHost } else { Network::OfPods };
    let pod = short_lived::bare_pull(ObjectSettings { policy: &ledger.policy, ..settings }, &probes, target, network);
    let (pulls, _) = pull::run(session, &pod, PULL_PATIENCE, Queue::Wait).await?;
    for pull in pulls {
        let asks_the_mirror = match pull {
            Pull::Done(_) => true,
            Pull::Failed(error) => error.loopback_ports.is_some_and(|ports| ports.contains(&ledger.port)),
            Pull::NotTried(why) => {
                return Err(Problem::new(format!("it is not known whether CRI-O has been reloaded: {why}")).into());
            }
        };
        if asks_the_mirror {
            let problem = Problem::new(format!("its file is restored, but CRI-O still asks port {}", ledger.port));
            return Err(problem.hint("run `systemctl reload crio` there, and then this command again").into());
        }
    }
    Ok(())
}
