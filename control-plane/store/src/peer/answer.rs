//! Answering a member's requests.

use openraft::{ReadPolicy, Snapshot};
use tokio::time::Instant;

use super::{Request, Response};
use crate::{
    flaw::Flaw,
    member::Member,
    proposals,
    raft::{self, snapshot},
    recovery, steward,
};

/// Answers a request from any member, this one included.
pub(crate) async fn answer(member: &Member, request: Request) -> Response {
    if member.has_ended() {
        return Response::NotNow;
    }
    try_answer(member, request).await.unwrap_or_else(|error| {
        tracing::debug!(%error, "a request cannot be served now");
        Response::NotNow
    })
}

fn make_room_for_election(member: &Member) {
    let sync = member.gauge.sync_time();
    member.campaign.lock().begin_election(Instant::now(), sync);
}

async fn try_answer(
    member: &Member,
    request: Request,
) -> Result<Response, Box<dyn std::error::Error + Send + Sync>> {
    let raft = member.raft().ok_or("this member has no seat yet")?;
    Ok(match request {
        Request::Ping => member.pong().map_or(Response::NotNow, Response::Pong),
        Request::Canvass(theirs) => {
            let (leaderless, own) = (member.may_seek_leader(), member.candidacy());
            Response::Support(
                leaderless && member.campaign.lock().support(theirs, own, Instant::now()),
            )
        }
        Request::Vote(mut request) => {
            if member.leader().is_none() || request.leadership_transfer {
                make_room_for_election(member);
            }
            // openraft refuses votes for a whole election time-out after it last heard a leader,
            // unless that leader handed over. The canvass has already done that job, and sooner.
            request.leadership_transfer = true;
            Response::Vote(raft::call(raft, async move |raft| raft.vote(request).await).await?)
        }
        Request::Append(append) => Response::Append(
            raft::call(raft, async move |raft| raft.append_entries(append).await).await?,
        ),
        Request::Snapshot { vote, file } => {
            let snapshot = Snapshot {
                meta: snapshot::decode_meta(&file)?,
                snapshot: file,
            };
            Response::Snapshot(
                raft::call(raft, async move |raft| {
                    raft.install_full_snapshot(vote, snapshot).await
                })
                .await?,
            )
        }
        Request::Propose(proposal) => match proposals::accept(member, raft, proposal).await {
            true => Response::Proposed,
            false => Response::NotNow,
        },
        Request::ReadIndex if Flaw::ReadWithoutConfirming.is_planted() => {
            Response::ReadIndex(member.applied_index())
        }
        Request::ReadIndex => {
            let linearizer = raft::call(raft, async move |raft| {
                raft.get_read_linearizer(ReadPolicy::ReadIndex).await
            })
            .await?;
            Response::ReadIndex(linearizer.read_log_id().index())
        }
        // A cold start is recorded first. Otherwise it would excuse holders that are already back.
        Request::Renew { .. } | Request::Renewals
            if member.listening_term().is_none() || !member.is_warm() =>
        {
            Response::NotNow
        }
        Request::Renew { key, holder } => {
            let time = member.now();
            let applied = member.replica.read();
            let mut keeper = member.keeper.lock();
            // Once its expiry is on its way, only the log can say whether a lease still holds.
            if keeper.is_ending(&key) {
                return Ok(Response::NotNow);
            }
            let entry = applied.state.get(&key);
            Response::Renewed(entry.and_then(|e| keeper.renew(e, &holder, Instant::now(), time)))
        }
        Request::Renewals => Response::Renewals(member.keeper.lock().renewals()),
        Request::Transfer(request) => {
            make_room_for_election(member);
            Response::Transfer(
                raft::call(raft, async move |raft| {
                    raft.handle_transfer_leader(request).await
                })
                .await?,
            )
        }
        Request::Errand(errand) => steward::send(member, errand).await,
        Request::Forgetful => {
            member.stop(
                "it lacks entries that it once acknowledged, as if its folder were an old copy; \
                 empty the folder, and it copies everything from the other members"
                    .into(),
            );
            Response::Done
        }
        Request::Recover => recovery::run(member).await,
        Request::Enquire(_) => Response::NotNow,
    })
}
