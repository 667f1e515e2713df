//! The vocabulary that every part of quorumpi shares.
//!
//! Kubernetes' own kinds come from `k8s-openapi`. This crate adds what the parts must agree on
//! besides: a board's configuration and keys, the timing profiles, the messages that daemons
//! exchange, and the client through which everything but the API server sees the cluster.

pub mod address;
pub mod affinity;
pub mod alert;
pub mod autoscaler;
pub mod board;
pub mod cache;
pub mod chronicle;
pub mod client;
pub mod clock;
pub mod config;
pub mod connection;
pub mod cron;
pub mod crowd;
pub mod definition;
pub mod delivery;
pub mod events;
pub mod image;
pub mod indexes;
pub mod job;
pub mod join;
pub mod lease;
pub mod metrics;
pub mod node;
pub mod operations;
pub mod pki;
pub mod placement;
pub mod platform;
pub mod pod;
pub mod quantity;
pub mod quota;
pub mod references;
pub mod release;
pub mod resources;
pub mod route;
pub mod selector;
pub mod service;
pub mod setup;
pub mod sight;
pub mod signal;
pub mod status;
pub mod student;
pub mod taint;
pub mod task;
pub mod timing;
pub mod trace;
pub mod usage;
pub mod volume;
