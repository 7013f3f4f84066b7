//! The commands that read or change a running seed, on a small seed and on one of 10,000 images, each beside a floor.

use crate::cluster::{KUBELET_TICK, await_namespace};
use crate::measure::{Target, compare, image_of, many_images, median, pause_before, seconds};
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::layout::Layout;
use ociseed_tests::process::Run;
use ociseed_tests::vendor::{STABLE, Vendor};

const ROUNDS: usize = 5;
const LISTING: &str = "kubectl's listing";
const POD: &str = "starting a pod";
const HELM: &str = "helm rollback";
const COPY: &str = "cp and sync";

/// A measure, or a floor, and its script. They run in this order in each round.
const STEPS: [(&str, &str); 13] = [
    (LISTING, "kubectl get -n ociseed deploy,sts,ds,pods,svc,cm,secrets,pvc,pv,nodes -o name"),
    (POD, "kubectl run floor --image $PAUSE; kubectl wait pod/floor --for condition=Ready"),
    ("`status`", "ociseed status"),
    ("`inspect seed://seed --inventory`", "ociseed inspect seed://seed --inventory site.txt"),
    ("`repair` of a healthy seed", "ociseed repair"),
    ("`add` of one small image", "ociseed add small"),
    ("`rm` of it", "ociseed rm example.com/small:1"),
    ("`apply` of an update", "ociseed apply month-$((ROUND + 1))"),
    ("`rollback`", "ociseed rollback shop --yes"),
    (HELM, "helm rollback shop -n shop --wait"),
    ("`prune`, which finds nothing", "ociseed prune --keep 100000 --yes"),
    ("A backup", "ociseed pack seed://seed --to backup"),
    (COPY, "cp -r backup copy; sync -f copy"),
];

fn floor_of(measure: &str) -> &'static str {
    match measure {
        "`repair` of a healthy seed" | "`add` of one small image" | "`rm` of it" => POD,
        "`apply` of an update" | "`rollback`" => HELM,
        "A backup" => COPY,
        _ => LISTING,
    }
}

pub fn run() {
    let vendor = pack_the_sticks();
    let cluster = Testbed::cluster("bench", "--nodes 2");
    on_a_seed(&cluster, &vendor, "1 image", &image_of(1, 1, ""));
    on_a_seed(&cluster, &vendor, "10,000 images", &many_images(10_000));
}

fn pack_the_sticks() -> Vendor {
    let mut vendor = Vendor::new(&[]);
    vendor.publish(&[("example.com/small:1", "small")]);
    vendor.shell("ociseed pack layout --to small").ok();
    for month in 0..=ROUNDS {
        vendor.publish(&[(STABLE, &format!("month {month}"))]);
        let declaration = format!("{{name: shop, version: 1.{month}.0, install: [{{from: ./shop, namespace: shop}}]}}");
        vendor.pack(&declaration, &format!("--to month-{month}")).exits(0);
    }
    vendor
}

fn on_a_seed(cluster: &Testbed, vendor: &Vendor, what: &str, images: &Layout) {
    let shell = |script: &str| cluster.aim(vendor.shell(script));
    let first_up = seconds(shell("ociseed up $0 --via stream").arg(images.path()));
    shell("ociseed apply month-0").ok();
    let mut times = STEPS.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for ((_, script), times) in STEPS.iter().zip(&mut times) {
            pause_before(round, ROUNDS, KUBELET_TICK);
            times.push(seconds(shell(script).env("ROUND", round.to_string()).env("PAUSE", PAUSE)));
        }
        shell("kubectl delete pod floor --now; rm -r backup copy").ok();
    }
    let times = times.map(median);
    let time_of = |name: &str| times[STEPS.iter().position(|(step, _)| *step == name).unwrap()];
    let row = |measure: &str, ours: f64, floor: &str| {
        compare(&format!("{measure}, {what}"), "s", ours, (floor, time_of(floor)), ours / time_of(floor), Target::None);
    };
    row("The first `up`, once", first_up, POD);
    for (measure, _) in STEPS {
        if ![LISTING, POD, HELM, COPY].contains(&measure) {
            row(measure, time_of(measure), floor_of(measure));
        }
    }

    // These two leave nothing to repeat them on.
    shell("ociseed add small; ociseed add month-0 --yes").ok();
    row("`prune` of all but the application, once", seconds(&mut shell("ociseed prune --yes")), POD);
    shell("kubectl delete namespace shop; ociseed up $0 --yes; rm -rf sites").arg(images.path()).ok();
    row("`down`, once", seconds(&mut shell("ociseed down --yes")), POD);
    await_namespace(cluster);
}
