//! The web page and its feed.
//!
//! ```text
//! members, agents ──► gather ──► picture ──► feed ──► web ──► page/
//!   (asked by `line`)   (with ages)   (pure)    (5 a second)   (`guard` first)
//! ```
//!
//! A control-plane board and the lab serve the same page. Each is a [`Site`], and the lab is also a
//! [`Lab`], with plugs to pull. Everything on the page is something that a board has said, with its
//! age. The dashboard asks rather than watches, because silence is what it has to show. While
//! nobody looks it asks nothing.
//!
//! Left out: history beyond the last failure, and any control over real boards.

mod feed;
mod gather;
mod guard;
mod line;
mod picture;
mod site;
mod timeline;
mod verdict;
mod web;

pub use site::{Bench, BenchBoard, Control, Cord, Cords, Knock, Lab, Leds, Site};
pub use web::{Dashboard, Door};
