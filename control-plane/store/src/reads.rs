//! Asking the leader how far a read must wait, once for all the readers who are waiting.
//!
//! An answer is good only for those who came before the question was put. So whoever comes while a
//! question is out waits for the next, and shares that with all who come meanwhile.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::{
    member::Member,
    peer::{Request, Response},
};

type Reader = oneshot::Sender<u64>;

/// The line of readers. Each is a request under way, so its callers' limits bound it.
#[derive(Clone)]
pub(crate) struct Reads(mpsc::UnboundedSender<Reader>);

impl Reads {
    /// An empty line, and the task that serves it.
    pub fn new(member: Arc<Member>) -> (Self, impl Future<Output = ()>) {
        let (line, mut waiting) = mpsc::unbounded_channel::<Reader>();
        let serve = async move {
            let mut readers = Vec::new();
            while waiting.recv_many(&mut readers, usize::MAX).await > 0 {
                let index = ask(&member).await;
                for reader in readers.drain(..) {
                    // One that has given up needs no answer.
                    if let Some(index) = index {
                        reader.send(index).ok();
                    }
                }
            }
        };
        (Self(line), serve)
    }

    /// An index at or after every write acknowledged before this call, if a leader vouches for one.
    pub async fn index(&self) -> Option<u64> {
        let (reader, answer) = oneshot::channel();
        self.0.send(reader).ok()?;
        answer.await.ok()
    }
}

async fn ask(member: &Member) -> Option<u64> {
    let mut outlook = member.outlook();
    let leader = outlook.borrow().leader?;
    let overtaken = async {
        let changed = outlook.wait_for(|o| o.refusing || o.leader != Some(leader));
        changed.await.is_ok()
    };
    tokio::select! {
        answer = member.ask(leader.0, Request::ReadIndex) => match answer {
            Ok(Response::ReadIndex(index)) => Some(index),
            _ => None,
        },
        _ = overtaken => None,
    }
}
