//! Every limit that the API server sets on its clients.

use std::time::Duration;

/// The most connections that are open at once. Further ones wait to be accepted.
pub const MAX_CONNECTIONS: usize = 512;
/// The most requests that one HTTP/2 connection has open at once.
pub const MAX_STREAMS_PER_CONNECTION: u32 = 250;
/// The most `exec`, `attach` and `port-forward` sessions that are open at once.
pub const MAX_TUNNELS: usize = 128;
/// The largest request line and headers.
pub const MAX_HEADER_BYTES: u32 = 64 << 10;
/// The largest request body.
pub const MAX_BODY_BYTES: usize = 3 << 20;
/// The most items in any one list within an object, and the most operations in a JSON patch.
pub const MAX_LIST_ITEMS: usize = 5_000;
/// How deep a JSON patch's paths, and the values that it copies or moves, may go.
pub const MAX_PATCH_DEPTH: usize = 32;
/// The most bytes of annotations on one object.
pub const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// The most bytes of data in one ConfigMap or Secret.
pub const MAX_DATA_BYTES: usize = 1 << 20;
/// The most ports that one Service has.
pub const MAX_SERVICE_PORTS: usize = 100;
/// The most problems that a refusal lists, and the most warnings on a reply.
pub const MAX_REMARKS: usize = 50;
/// The longest warning, and the most of a user's value that a refusal repeats.
pub const MAX_REMARK_CHARS: usize = 256;
/// How often a write starts afresh because another one got in first.
pub const MAX_WRITE_ATTEMPTS: usize = 100;
/// The most names under which boards may ever have joined.
pub const MAX_BOARD_NAMES: usize = 256;
/// The longest grace period, of a deletion or in a claim: a year.
pub const MAX_PERIOD_SECONDS: i64 = 365 * 24 * 3600;

/// How long a client may take over the TLS handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may take to send a request's headers, and again its body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a connection is quiet before TCP probes the other end, and the time between probes.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// How long the other end may leave data or probes unacknowledged before it is dropped.
pub const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a node's agent may take to accept a connection.
pub const AGENT_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it may then take to begin its answer.
pub const AGENT_REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that a watch lasts. Its client then resumes it, and is authorized afresh.
pub const MAX_WATCH_TIME: Duration = Duration::from_secs(3600);
/// How often a watch that asked for bookmarks gets one, if the store has moved on.
pub const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
