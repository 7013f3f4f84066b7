//! Who holds the lock, as `HOST/PLACE PID`. The host's name is only for people, since a laptop's changes with its network.

use ociseed_registry::digest::Digest;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use std::process::Command;

pub fn this_process() -> String {
    let host = rustix::system::uname();
    let place = place().unwrap_or("unknown".into());
    format!("{}/{place} {}", host.nodename().to_string_lossy(), std::process::id())
}

/// After `kill -9` on this machine, there is no need to wait for the Lease to expire.
pub fn has_died(holder: &str) -> bool {
    let pid = place().and_then(|place| pid_in(&place, holder));
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

fn pid_in(place: &str, holder: &str) -> Option<Pid> {
    let (_host, rest) = holder.rsplit_once('/')?;
    let pid: u32 = rest.strip_prefix(place)?.strip_prefix(' ')?.parse().ok()?;
    Pid::from_raw(pid.try_into().ok()?)
}

/// Tells apart every place in which a process ID means something else. `None` where nothing does.
fn place() -> Option<String> {
    let boot = if cfg!(target_os = "macos") {
        let output = Command::new("/usr/sbin/sysctl").args(["-n", "kern.bootsessionuuid"]).output().ok()?;
        String::from_utf8(output.stdout).ok()?
    } else {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?
    };
    if boot.trim().is_empty() {
        return None;
    }
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let digest = Digest::of(format!("{boot}{}", namespace.display()).as_bytes());
    Some(digest.hex()[..8].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_holder_is_known_by_its_place_and_not_by_its_host_name() {
        let mut ended = Command::new("true").spawn().unwrap();
        ended.wait().unwrap();
        let (place, pid) = (place().unwrap(), ended.id());
        assert!(has_died(&format!("an-earlier-name.local/{place} {pid}")));
        assert!(!has_died(&this_process()));

        let this_host = this_process().rsplit_once('/').unwrap().0.to_owned();
        assert!(!has_died(&format!("{this_host}/elsewhere {pid}")));
        assert!(!has_died(&format!("{this_host}/unknown {pid}")));
    }
}
