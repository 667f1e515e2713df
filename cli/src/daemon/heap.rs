//! Giving freed memory back to the board.
//!
//! glibc returns only what is free at the very end of a heap. So one busy moment would otherwise
//! leave a daemon at its peak for ever.
#![allow(unsafe_code)]

use std::{convert::Infallible, time::Duration};

const TRIM_EVERY: Duration = Duration::from_secs(10);

pub(super) async fn keep_trim() -> Infallible {
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        // SAFETY: it takes no pointer, locks each heap while it works, and touches only free memory.
        #[cfg(target_env = "gnu")]
        unsafe {
            nix::libc::malloc_trim(0);
        }
    }
}
