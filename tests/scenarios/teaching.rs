//! The training kit: the dashboard's doors, traces, drills and lessons. `tests/browser/` has the page itself.

mod dashboard;
mod drills;
mod lessons;
mod trace;
