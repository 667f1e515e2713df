//! The API server as clients meet it: over TLS, on a real store.
#![cfg(test)]

mod access;
mod accounts;
mod cluster;
mod definitions;
mod identity;
mod joining;
mod leases;
mod limits;
mod machinery;
mod objects;
mod pods;
mod quorum;
mod services;
mod sessions;
mod sharing;
mod storage;
mod user;
mod watches;
mod workloads;
