//! The limits that more than one program must agree on.

/// Characters in the name of a job, group, calendar, channel, pool, agent, service, handler or token.
pub const NAME_CHARS: usize = 100;
/// Encoded bytes of one job, calendar, channel or pool.
pub const DEFINITION_BYTES: usize = 128 * 1024;
/// Bytes of a run's parameters, names and values together.
pub const PARAMS_BYTES: usize = 32 * 1024;
/// Shards in one run.
pub const SHARDS: u32 = 10_000;
/// Retries of one shard.
pub const RETRIES: u32 = 1_000;
/// The highest `max_pending`.
pub const MAX_PENDING: u32 = 10_000;
/// Entries in a job's `after`.
pub const PARENTS: usize = 100;
/// The highest `priority`. The lowest is its negative.
pub const PRIORITY: i32 = 100;
/// Bytes of one attempt's result.
pub const RESULT_BYTES: usize = 256 * 1024;
/// Bytes of the results that a follower is given.
pub const INPUTS_BYTES: usize = 8 * 1024 * 1024;
/// Delayed runs in one call.
pub const DELAYED_AT_ONCE: usize = 10_000;
/// Bytes of a delayed run's key.
pub const KEY_BYTES: usize = 200;
/// Channels that one job alerts.
pub const ALERT_CHANNELS: usize = 10;
/// Bytes of the reason that an agent gives for a result.
pub const REASON_BYTES: usize = 500;
/// Bytes of output that travel with a result.
pub const OUTPUT_TAIL_BYTES: usize = 2048;
/// Chunks that those bytes may come in.
pub const OUTPUT_TAIL_CHUNKS: usize = 64;
/// A success's output is kept in its run's record if it is no longer than this.
pub const SHORT_OUTPUT_BYTES: usize = 1024;
/// Bytes of one gRPC message, either way.
pub const MESSAGE_BYTES: usize = 16 * 1024 * 1024;

/// Cuts `text` to at most `bytes`, between characters, ending it with "…" if anything went.
pub fn shorten(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8())));
        text.push('…');
    }
    text
}
