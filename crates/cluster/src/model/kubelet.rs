//! What a kubelet says of its settings and its disks. Only a user with `nodes/proxy` gets to know these.

use ociseed_kube::quantity::thousandths;
use serde_json::Value;

const PULL_RECORDS_GATE: &str = "KubeletEnsureSecretPulledImages";
/// From this minor version on, that gate is on by default.
pub const PULL_RECORDS_SINCE: u32 = 35;

#[derive(Clone, Debug, Default)]
pub struct Kubelet {
    /// It has `KubeletEnsureSecretPulledImages` on.
    pub keeps_pull_records: bool,
    /// Otherwise it pulls one image at a time.
    pub pulls_in_parallel: bool,
    pub disks: Option<Disks>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub available: u64,
    /// Below this much free, the kubelet deletes images that no pod uses.
    pub collects_below: u64,
    /// Below this, it evicts pods.
    pub evicts_below: u64,
}

/// A filesystem, as a replica sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub free: u64,
    /// 0 for a filesystem that does not tell.
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disks {
    /// Where an emptyDir lies.
    pub pods: Disk,
    pub images: Disk,
}

/// `config` is the answer of `/configz`. `None` leaves it to the version.
pub fn keeps_pull_records(config: &Value) -> Option<bool> {
    let config = &config["kubeletconfig"];
    if config["imagePullCredentialsVerificationPolicy"] == "NeverVerify" {
        return Some(false);
    }
    config["featureGates"][PULL_RECORDS_GATE].as_bool()
}

pub fn pulls_in_parallel(config: &Value) -> Option<bool> {
    config["kubeletconfig"]["serializeImagePulls"].as_bool().map(|is_serial| !is_serial)
}

/// `summary` is the answer of `/stats/summary`.
pub fn disks(config: &Value, summary: &Value) -> Option<Disks> {
    let config = &config["kubeletconfig"];
    let of_pods = &summary["node"]["fs"];
    let of_images = &summary["node"]["runtime"]["imageFs"];
    let pods = disk(of_pods, config, "nodefs.available", 100)?;
    let images = disk(of_images, config, "imagefs.available", config["imageGCHighThresholdPercent"].as_u64()?)?;
    if of_pods["capacityBytes"] != of_images["capacityBytes"] {
        return Some(Disks { pods, images });
    }
    let shared = Disk { evicts_below: pods.evicts_below.max(images.evicts_below), ..images };
    Some(Disks { pods: shared.clone(), images: shared })
}

/// `signal` is the kubelet's name for its free space.
fn disk(stats: &Value, config: &Value, signal: &str, collects_at_percent: u64) -> Option<Disk> {
    let capacity = stats["capacityBytes"].as_u64()?;
    let hard = threshold(&config["evictionHard"][signal], capacity);
    let soft = threshold(&config["evictionSoft"][signal], capacity);
    Some(Disk {
        available: stats["availableBytes"].as_u64()?,
        collects_below: capacity / 100 * 100u64.saturating_sub(collects_at_percent),
        evicts_below: hard.max(soft).unwrap_or(0),
    })
}

/// In bytes. The setting is a quantity or a percentage.
fn threshold(setting: &Value, capacity: u64) -> Option<u64> {
    let text = setting.as_str()?;
    // Like 0%, this switches a threshold off.
    if text == "100%" {
        return None;
    }
    match text.strip_suffix('%') {
        Some(percent) => Some((capacity as f64 * percent.parse::<f64>().ok()? / 100.0) as u64),
        None => (thousandths(text)? / 1000).try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn one_disk_has_the_thresholds_of_both() {
        let config = json!({"kubeletconfig": {"imageGCHighThresholdPercent": 80,
            "evictionHard": {"nodefs.available": "10%", "imagefs.available": "1k"}}});
        let of = |capacity: u64| {
            let stats = |capacity| json!({"capacityBytes": capacity, "availableBytes": 5000});
            let Disks { pods, images } =
                disks(&config, &json!({"node": {"fs": stats(20_000), "runtime": {"imageFs": stats(capacity)}}}))
                    .unwrap();
            [pods, images].map(|disk| (disk.collects_below, disk.evicts_below))
        };
        assert_eq!((of(20_000), of(9000)), ([(4000, 2000); 2], [(0, 2000), (1800, 1000)]));
    }
}
