//! The seed's Deployment, and the Service and NetworkPolicy in front of it.

use super::pod::{INJECTOR_PATH, mount, node_name, required_nodes};
use super::{PayloadObjects, Planner};
use crate::cluster::api::{Kind, Object};
use crate::cluster::options::Selection;
use crate::cluster::record::{self, Record, Route};
use crate::cluster::seed::{Component, REVISION};
use crate::cluster::survey::quantity::thousandths;
use anyhow::{Context, Result};
use ociseed_registry::probe;
use serde_json::{Value, json};
use std::net::SocketAddr;

/// Where the injector listens in a pod of its own network.
pub const POD_PORT: u16 = 5000;

/// What the seed's pod starts with.
#[derive(Clone, Copy)]
pub enum Cargo<'a> {
    /// Only the probe image, to prove a carrier and a route before the payload is sent.
    Nothing,
    Objects(&'a PayloadObjects),
    /// The probe image, until a stream fills it.
    Stream,
}

/// How the kubelet learns that a pod on the pod network listens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    Probe,
    /// The kubelet holds the pod back until a start hook returns, which spares the wait for a probe's next turn.
    /// But it keeps no record of a hook that failed, and may then call the dead pod ready for a second.
    Hook,
}

/// The revision that a pod bears, or that a Deployment's or DaemonSet's pods will.
pub fn revision(workload: &Object) -> &str {
    let pod = workload.body["spec"].get("template").unwrap_or(&workload.body);
    pod["metadata"]["labels"][REVISION].as_str().unwrap_or_default()
}

impl Planner<'_> {
    pub fn deployment(&self, record: &Record, cargo: Cargo, readiness: Readiness) -> Result<Object> {
        let mut template = self.template(Component::Registry, self.registry_spec(record, cargo, readiness)?);
        if record.route == Route::Pinned {
            // Old and new pod share the port, so only a tag that the old one lacks tells that the new one listens.
            let tag = template["metadata"]["labels"][REVISION].as_str().unwrap_or_default().to_owned();
            let container = &mut template["spec"]["containers"][0];
            let path = format!("/v2/{}/manifests/{tag}", probe::REPOSITORY);
            container["startupProbe"] =
                json!({"httpGet": {"path": path, "port": self.port}, "periodSeconds": 1, "failureThreshold": 86400});
            if let Some(arguments) = container["args"].as_array_mut() {
                arguments.push(format!("--successor={tag}").into());
            }
        }
        let spec = json!({
            "replicas": 1,
            "revisionHistoryLimit": 0,
            // The old pod serves until the new one has verified its payload.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "selector": {"matchLabels": self.options.seed.labels(Component::Registry)},
            "template": template,
        });
        let mut deployment = self.object(Kind::Deployment, "", Component::Registry, json!({"spec": spec}));
        deployment.body["metadata"]["annotations"][record::ANNOTATION] = serde_json::to_string(record)?.into();
        Ok(deployment)
    }

    fn registry_spec(&self, record: &Record, cargo: Cargo, readiness: Readiness) -> Result<Value> {
        let placement = &record.placement;
        let mut arguments = match cargo {
            Cargo::Nothing => vec!["scout", "--probe"],
            Cargo::Objects(payload) => vec!["serve", "--probe", "--sha256", payload.sha256.hex()],
            Cargo::Stream if record.holds_back => vec!["serve", "--probe", "--stream", "--hold-back"],
            Cargo::Stream => vec!["serve", "--probe", "--stream"],
        };
        let listen = if record.route == Route::Pinned { Some(self.pinned_address(record)?.to_string()) } else { None };
        arguments.extend(listen.iter().flat_map(|address| ["--listen", address]));
        let mut spec = self.injector_spec(placement.arch, &placement.carrier, &placement.pull_secrets, &arguments)?;
        mount(&mut spec, "data", "/seed/data", json!({"emptyDir": {}}), false);
        if let Cargo::Objects(payload) = cargo {
            mount(&mut spec, "chunks", "/seed/chunks", json!({"projected": payload.volume}), true);
            let (limit, needed) =
                (&mut spec["containers"][0]["resources"]["limits"]["memory"], format!("{}Mi", payload.memory_mib));
            if !self.options.policy.limits.contains_key("memory")
                && limit.as_str().and_then(thousandths) < thousandths(&needed)
            {
                *limit = needed.into();
            }
        }

        let mut allowed = placement.allowed.clone();
        if record.route == Route::Pinned {
            allowed = Selection { names: placement.preferred.iter().cloned().collect(), ..allowed };
            spec["hostNetwork"] = true.into();
        } else {
            let container = &mut spec["containers"][0];
            container["ports"] = json!([{"name": "registry", "containerPort": POD_PORT}]);
            // It listens only once everything is verified.
            let listens =
                |period: u32| json!({"tcpSocket": {"port": POD_PORT}, "periodSeconds": period, "timeoutSeconds": 3});
            if readiness == Readiness::Probe || matches!(cargo, Cargo::Stream) {
                container["readinessProbe"] = listens(1);
            } else {
                container["lifecycle"]["postStart"]["exec"]["command"] =
                    json!([INJECTOR_PATH, "await", record::registry_address(POD_PORT)]);
                container["livenessProbe"] = listens(30);
            }
        }
        let preferred = placement
            .preferred
            .iter()
            .map(|name| json!({"weight": 100, "preference": {"matchFields": [node_name("In", name)]}}));
        spec["affinity"]["nodeAffinity"] = json!({
            "requiredDuringSchedulingIgnoredDuringExecution": required_nodes(&allowed, &placement.avoided),
            "preferredDuringSchedulingIgnoredDuringExecution": preferred.collect::<Vec<_>>(),
        });
        spec["tolerations"] = placement
            .tolerated
            .iter()
            .map(|taint| json!({"key": taint.key, "operator": "Exists", "effect": taint.effect}))
            .collect();
        Ok(spec)
    }

    pub fn pinned_address(&self, record: &Record) -> Result<SocketAddr> {
        Ok((record.placement.address.context("a pinned seed needs its node's address")?, self.port).into())
    }

    /// What leads to the seed's pod. A pinned seed needs neither.
    pub fn service(&self, route: Route) -> Object {
        let node_port = (route == Route::NodePort).then_some(self.port);
        let spec = json!({
            "type": if node_port.is_some() { "NodePort" } else { "ClusterIP" },
            // Nodes pull from 127.0.0.1, so a cluster that prefers IPv6 must route IPv4 too.
            "ipFamilyPolicy": "PreferDualStack",
            "selector": self.options.seed.labels(Component::Registry),
            "ports": [{"name": "registry", "port": POD_PORT, "targetPort": POD_PORT, "nodePort": node_port}],
        });
        self.object(Kind::Service, "", Component::Registry, json!({"spec": spec}))
    }

    /// Asks for `node_port`, and leads nowhere.
    pub fn trial_service(&self, node_port: u16) -> Object {
        let spec = json!({"type": "NodePort", "ports": [{"port": POD_PORT, "nodePort": node_port}]});
        self.object(Kind::Service, "-port-trial", Component::Registry, json!({"spec": spec}))
    }

    /// Lets pulls in where a namespace denies by default. They come from nodes, which no selector can name.
    pub fn network_policy(&self) -> Object {
        let spec = json!({
            "podSelector": {"matchLabels": self.options.seed.labels(Component::Registry)},
            "policyTypes": ["Ingress"],
            "ingress": [{"ports": [{"port": POD_PORT, "protocol": "TCP"}]}],
        });
        self.object(Kind::NetworkPolicy, "", Component::Registry, json!({"spec": spec}))
    }
}
