//! Makes a picture five times a second while anyone looks, and encodes it once for all of them.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{
    Site,
    gather::{Gatherer, Known, TICK},
    picture::Picture,
};

/// One server-sent event for those without a token, and one for those with.
#[derive(Clone, Default)]
pub struct Frame {
    pub public: Bytes,
    pub private: Bytes,
}

#[derive(Default)]
pub struct Feed {
    pub known: Arc<Mutex<Known>>,
    frames: watch::Sender<Frame>,
    viewer_came: Notify,
}

impl Feed {
    /// A viewer who is slow to read skips frames, and so costs no memory.
    pub fn subscribe(&self) -> watch::Receiver<Frame> {
        let frames = self.frames.subscribe();
        self.viewer_came.notify_one();
        frames
    }

    pub async fn run(&self, site: &Arc<dyn Site>) {
        loop {
            self.viewer_came.notified().await;
            let mut gatherer = Gatherer::start(site.clone(), self.known.clone());
            while !self.frames.is_closed() {
                sleep(TICK).await;
                gatherer.follow_the_boards();
                let known = self.known.lock();
                let picture = Picture::of(&known, &**site);
                self.frames.send_replace(Frame {
                    public: event(&picture),
                    private: event(&picture.with_objects(&known)),
                });
            }
        }
    }
}

/// JSON holds no raw line break, so no user's text can end an event early.
fn event(picture: &Picture<'_>) -> Bytes {
    let json = serde_json::to_string(picture).expect("a picture has only strings for keys");
    format!("data: {json}\n\n").into()
}
