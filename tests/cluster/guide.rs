//! Runs the commands of `docs/permanent-registry.md`, as they stand there.

use crate::site::app;
use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::layout::APP;
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("docker-registry")] => a_permanent_registry_comes_into_an_empty_cluster]
}

fn a_permanent_registry_comes_into_an_empty_cluster() {
    let (cluster, layout) = (Testbed::cluster("guide", "--nodes 2"), app("hello"));
    cluster.control().arg("docker").ok();
    let before = cluster.objects(None);
    let blocks = include_str!("../../docs/permanent-registry.md").split("```sh\n").skip(1);
    let commands: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let script = format!("ociseed() {{ $OCISEED \"$@\"; }}; tar -C layout -cf app.tar .\n{commands}");
    let outcome = cluster
        .aim(layout.shell(&script))
        .ok()
        .says(&["still name the seed's address", "Deployment registry/registry"]);

    let pull = format!("127.0.0.1:30500/{APP}");
    assert!(outcome.stdout.contains(&pull), "{}", outcome.stdout);
    assert_eq!(cluster.run_on("node2", &pull), "hello");
    let push = |service| cluster.ociseed(&format!("push {} --to-service {service}", layout.path().display()));
    push("registry/registry:1").fails(&["has no port 1", "it has 5000"]);
    push("registry/absent:5000").fails(&["there is no Service"]);
    let named = push("registry/registry:5000 --to images.example.com/site -o json").ok().json();
    assert_eq!(named["images"][0]["pull"], format!("images.example.com/site/{APP}"));
    ociseed_tests::snapshot::assert_shape("push.txt", &named);
    cluster.kubectl("delete namespace registry").ok();
    cluster.assert_holds(&before, None);
}
