//! What is in the way is said before the payload is sent, and the documented roles are enough.

use crate::site::{Site, app};
use libtest_mimic::Trial;
use ociseed_tests::cluster::{PAUSE, Testbed};
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository};
use serde_json::json;

pub fn all() -> Vec<Trial> {
    tests![[Testbed] =>
        a_dry_run_changes_nothing, all_problems_are_reported_at_once, a_sites_policies_are_met_by_flags,
        a_confined_user_needs_only_the_documented_role, each_mode_needs_only_its_documented_role,
        a_forced_pull_of_the_carrier_is_foreseen, an_earlier_releases_role_is_told_what_it_lacks]
}

fn a_dry_run_changes_nothing() {
    let (site, layout) = (Site::new("dry-run", "restricted"), app("hello"));
    let api = site.cluster.proxy("");
    for namespace in ["dry-run", "not-yet"] {
        let dry_run = site.cluster.ociseed(&format!(
            "up {} -n {namespace} --port {} --dry-run",
            layout.path().display(),
            site.port
        ));
        assert!(api.route(dry_run).ok().never_says("pull the carrier").stdout.contains(APP));
    }
    assert!(api.proxy.count(|request| request.path.contains("dryRun")) > 10);
    assert_eq!(
        api.proxy.count(|request| request.method != "GET"
            && !request.path.contains("dryRun")
            && !request.path.contains("selfsubject")),
        0
    );
    site.up(&layout, "--dry-run --expose host-network").fails(&["PodSecurity", "kubectl label namespace dry-run"]);
    site.assert_as_found();
}

fn all_problems_are_reported_at_once() {
    let mut site = Site::new("problems", "restricted");
    let mut layout = Layout::default();
    layout.name(&layout.data_image("s390x", 0, 3 << 20), APP);
    let ports = json!([{"port": 1, "nodePort": site.port}]);
    site.furnish(&[
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": {"configmaps": "4"}}}),
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "roomy"}, "spec": {"limits": [{"type": "Container", "min": {"memory": "32Mi"}}]}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "squatter"}, "spec": {"type": "NodePort", "ports": ports}}),
    ]);
    eventually("the quota to be counted", || site.items("resourcequotas")[0]["status"]["used"].as_object().map(drop));
    let api = site.cluster.proxy("");
    let words =
        ["has only linux/s390x", "the quota few", "minimum memory usage", "--requests", "already allocated", "--port"];
    for flags in ["--dry-run", ""] {
        api.route(site.up(&layout, flags)).fails(&words);
    }
    assert!(api.proxy.uploaded() < 200_000);
    site.assert_as_found();
}

fn a_sites_policies_are_met_by_flags() {
    let (site, layout) = (Site::new("policy", "privileged"), app("hello"));
    let rules = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods", "configmaps", "services"]}]);
    let scope = json!({"matchLabels": {"kubernetes.io/metadata.name": "policy"}});
    let validations = json!([
        {"expression": "object.metadata.?labels.team.hasValue()", "message": "needs a team"},
        {"expression": "object.kind != 'Service' || object.spec.type != 'NodePort'", "message": "no NodePorts"},
        {"expression": "object.kind != 'Pod' || object.spec.?hostNetwork.hasValue() || object.spec.?tolerations.orValue([]).all(t, has(t.key))", "message": "no blanket tolerations"}]);
    let admission = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "site"}, "spec": spec});
    site.cluster.apply(&[
        admission("ValidatingAdmissionPolicy", json!({"matchConstraints": {"resourceRules": rules, "namespaceSelector": scope}, "validations": validations})),
        admission("ValidatingAdmissionPolicyBinding", json!({"policyName": "site", "validationActions": ["Deny"]})),
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "site"}, "value": 10}),
    ]);
    eventually("the policy to hold", || {
        (!site.kubectl("create configmap x --dry-run=server").outcome().is_ok()).then_some(())
    });
    site.up(&layout, "").fails(&["needs a team", "--label"]).never_says("Uploading");
    site.assert_as_found();

    let flags =
        "--label team=a --annotation owner=b --priority-class site --requests memory=100Mi --limits cpu=500m -o json";
    assert_eq!(site.up(&layout, flags).ok().json()["expose"], "host-network");
    for pod in site.items("pods") {
        assert_eq!(
            (&pod["spec"]["priorityClassName"], &pod["metadata"]["annotations"]["owner"]),
            (&json!("site"), &json!("b"))
        );
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"], json!({"cpu": "500m", "memory": "100Mi"}));
    }
    assert_eq!(site.run_app(), "hello");
    site.down("");
}

/// Gives the user who is called after the namespace exactly these roles of `docs/rbac/` in it.
pub fn grant(site: &mut Site, roles: &[&str]) {
    site.cluster.kubectl("apply --server-side -f").arg(repository().join("docs/rbac")).ok();
    for role in roles {
        site.kubectl(&format!("create rolebinding {role} --clusterrole ociseed-{role} --user {}", site.namespace)).ok();
    }
    site.take_as_found();
}

fn a_confined_user_needs_only_the_documented_role() {
    let (mut site, layout) = (Site::new("confined", "restricted"), app("hello"));
    site.up(&layout, "--as confined").fails(&[
        "you lack the permission",
        "create, patch, update, delete deployments",
        "--carrier",
    ]);
    grant(&mut site, &["seed"]);
    site.up(&layout, "--as confined").fails(&["may not list nodes", "--carrier"]);

    site.up(&layout, &format!("--as confined --carrier {PAUSE}")).ok();
    site.up(&app("second"), "--as confined --yes").ok();
    site.ociseed("status --as confined").ok();
    for node in ["node1", "node2"] {
        assert_eq!(site.cluster.run_on(node, &format!("127.0.0.1:{}/{APP}", site.port)), "second");
    }
    site.ociseed("down --as confined").fails(&["you may not list", "deployments", "--yes"]);
    site.down("--as confined --yes");
}

fn each_mode_needs_only_its_documented_role() {
    let (mut site, layout) = (Site::new("modes", "privileged"), app("hello"));
    grant(&mut site, &["seed"]);
    for role in ["survey", "namespace", "node-storage"] {
        site.cluster
            .kubectl(&format!("create clusterrolebinding modes-{role} --clusterrole ociseed-{role} --user modes"))
            .ok();
    }
    for (role, flags) in [("via-stream", "--via stream"), ("relays", "--expose host-network")] {
        site.up(&layout, &format!("--as modes {flags}")).fails(&["you lack the permission"]);
        grant(&mut site, &[role]);
        site.up(&layout, &format!("--as modes --no-probe {flags}")).ok();
        site.down("--as modes --yes");
        site.kubectl(&format!("delete rolebinding {role}")).ok();
    }
}

fn a_forced_pull_of_the_carrier_is_foreseen() {
    let (cluster, layout) = (Testbed::cluster("always-pull", "--nodes 1 --admission AlwaysPullImages"), app("hello"));
    cluster.add_namespace("site", "restricted");
    let before = cluster.objects(None);
    let up = |flags: &str| cluster.ociseed(&format!("up {} {flags}", layout.path().display()));
    up("--dry-run").ok().says(&[&format!("will have to pull the carrier {PAUSE}"), "AlwaysPullImages"]);
    up("-n site").fails(&["node1: the node tried to pull the carrier", "ociseed bootstrap"]);
    cluster.assert_holds(&before, None);
}

fn an_earlier_releases_role_is_told_what_it_lacks() {
    let (mut site, layout) = (Site::new("old-role", "restricted"), app("hello"));
    site.kubectl("apply -f").arg(repository().join("tests/fixtures/seed-record-2/role.yaml")).ok();
    site.kubectl("create rolebinding old --clusterrole released-2-seed --user old-role").ok();
    site.take_as_found();
    let (flags, words) = (
        format!("--as old-role --carrier {PAUSE}"),
        ["patch deployments", "patch, update configmaps", "secrets", "docs/rbac/"],
    );
    site.up(&layout, &flags).fails(&words);
    site.assert_as_found();

    site.up(&layout, "--no-probe").ok();
    let before = site.versions();
    site.ociseed("status --as old-role").ok();
    site.up(&app("new"), &flags).fails(&words);
    site.ociseed("repair --as old-role").fails(&words);
    assert_eq!(site.versions(), before);
    site.down("");
}
