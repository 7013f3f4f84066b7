//! `make bench`: each figure beside its peer's, from one interleaved run. `docs/benchmarks.md` gives the method.

mod apply;
mod baseline;
mod changes;
mod cluster;
mod files;
mod gitops;
mod measure;
mod pack;
mod patches;
mod registry;
mod relays;
mod remote;
mod replicas;
mod start;

fn main() {
    let parts: [(&str, fn()); 15] = [
        ("pack", pack::run),
        ("patches", patches::run),
        ("patch-memory", patches::memory),
        ("files", files::run),
        ("gitops", gitops::run),
        ("registry", registry::run),
        ("remote", remote::run),
        ("start", start::run),
        ("up", cluster::up),
        ("relays", relays::run),
        ("apply", apply::run),
        ("changes", changes::run),
        ("load", cluster::load),
        ("fan-out", replicas::fan_out),
        ("refill", replicas::refill),
    ];
    let asked: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = asked.iter().find(|name| parts.iter().all(|(own, _)| own != name)) {
        eprintln!("there is no part '{unknown}': name some of {}", parts.map(|(name, _)| name).join(" "));
        std::process::exit(2);
    }
    println!("| Measure | ociseed | Peer | Ratio | Target |\n|---|---|---|---|---|");
    parts
        .iter()
        .filter(|(name, _)| asked.is_empty() || asked.iter().any(|asked| asked == name))
        .for_each(|(_, run)| run());
}
