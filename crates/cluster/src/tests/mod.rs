//! Tests of the cluster code that need no cluster: tables for its pure parts, and a scripted one for the rest.

mod case;
mod changes;
mod gate;
mod mishaps;
mod needs;
mod nodes;
mod objects;
mod plan;
mod quotas;
mod replicas;
mod run;
mod runs;
mod safeguards;
mod scripted;
mod sequences;
mod sites;
mod storage;
mod stored;
mod watch;
