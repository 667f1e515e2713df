//! Whole-cluster scenarios. Each starts a lab of its own, and drives it as a user would: with the
//! `quorumpi` command, the real kubectl and curl. `make test` builds the programs and names them in
//! `QUORUMPI_BIN_DIR` and `KUBECTL`.
#![allow(clippy::unwrap_used)]

mod address;
mod agent;
mod application;
mod backups;
mod bench;
mod black_box;
mod button;
mod classroom;
mod command;
mod controllers;
mod disasters;
mod growth;
mod harness;
mod images;
mod install;
mod joining;
mod leadership;
mod members;
mod networking;
mod operators;
mod outages;
mod package;
mod peers;
mod pi;
mod playbooks;
mod pods;
mod qemu;
mod soak;
mod steadiness;
mod story;
mod streams;
mod teaching;
mod upgrades;
mod volumes;
mod watchdog;
mod workloads;
