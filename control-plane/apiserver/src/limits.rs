//! Every limit that the API server sets on its clients.

use std::time::Duration;

/// The most connections that are open at once. A further one takes the place of the oldest
/// of whoever has the most.
pub const MAX_CONNECTIONS: usize = 512;
/// The most requests that one HTTP/2 connection has open at once.
pub const MAX_STREAMS_PER_CONNECTION: u32 = 250;
/// The most of one request's body that HTTP/2 takes in before it is read.
pub const STREAM_WINDOW_BYTES: u32 = 64 << 10;
/// The most `exec`, `attach` and `port-forward` sessions that are open at once.
pub const MAX_TUNNELS: usize = 128;
/// The most of them that one user has.
pub const MAX_TUNNELS_PER_USER: usize = 32;
/// The most requests of one user that are worked on at once.
pub const MAX_RUNNING_PER_USER: usize = 16;
/// The same for an administrator. Writes that wait together share a sync.
pub const MAX_RUNNING_PER_ADMINISTRATOR: usize = 32;
/// The most that are in flight, with those that wait their turn.
pub const MAX_REQUESTS_PER_USER: usize = 200;
/// The most that are worked on for all users together. Administrators and agents are not counted.
pub const MAX_RUNNING: usize = 512;
/// The most watches and logs that one user has open.
pub const MAX_WATCHES_PER_USER: usize = 256;
/// The largest request line and headers.
pub const MAX_HEADER_BYTES: u32 = 64 << 10;
/// The largest request body.
pub const MAX_BODY_BYTES: usize = 3 << 20;
/// How deep a body, or the result of a patch, may be nested.
pub const MAX_DEPTH: usize = 100;
/// The same for an object's own fields. Its record of their owners lies five levels deeper.
pub const MAX_OBJECT_DEPTH: usize = MAX_DEPTH - 5;
/// The same for a body in YAML, whose parser takes far more of the stack for each level.
pub const MAX_YAML_DEPTH: usize = 64;
/// The most values, and starts and ends of collections, that a YAML body's aliases may repeat.
pub const MAX_YAML_REPEATS: usize = 100_000;
/// The longest label or field selector.
pub const MAX_SELECTOR_BYTES: usize = 8 << 10;
/// The longest name of a field manager.
pub const MAX_MANAGER_BYTES: usize = 128;
/// The most managers that apply to one object.
pub const MAX_APPLIERS: usize = 64;
/// The most others that are told apart.
pub const MAX_UPDATERS: usize = 10;
/// The most CustomResourceDefinitions.
pub const MAX_DEFINITIONS: usize = 256;
/// The most versions in one of them.
pub const MAX_VERSIONS: usize = 16;
/// The most memory that one `pattern` in a definition may take.
pub const MAX_PATTERN_BYTES: usize = 1 << 20;
/// The smallest reply that is worth compressing.
pub const MIN_GZIP_BYTES: u64 = 128 << 10;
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
/// How long an HTTP/2 connection may stay open with no request on it.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long discovery waits to hear of the newest definitions, before it answers without.
pub const DISCOVERY_PATIENCE: Duration = Duration::from_millis(200);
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

/// As much of a user's text as a refusal or a warning repeats.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_REMARK_CHARS)]
}
