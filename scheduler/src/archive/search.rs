//! Turning a filter into seeks.

use std::ops::Range;

use belfry_proto::v1::{self, RunState};

use super::{
    Archive, Cluster, Index, Result,
    index::{AHEAD, MINUTE, first_id, key},
};
use crate::{node::RunFilter, view};

const FINAL_STATES: [RunState; 7] = [
    RunState::Succeeded,
    RunState::Failed,
    RunState::TimedOut,
    RunState::Cancelled,
    RunState::Lost,
    RunState::Skipped,
    RunState::Missed,
];
/// Ids that one round takes, where the first has left the page short.
const LATER_ROUND: usize = 1000;
const ROUNDS: usize = 4;

/// Some of the runs that a filter keeps.
#[derive(Debug, Default)]
pub struct Listing {
    /// Their ids and summaries, highest id first.
    pub runs: Vec<(u64, v1::Run)>,
    /// If there may be more: every id from this one up has been looked at.
    pub floor: Option<u64>,
}

/// Keys that every wanted run has one of, and the indexes that they may be in.
type Way = (&'static [Index], Vec<i64>);

/// At least `size` runs among `ids`, unless they run out or the search has read its share.
pub(super) async fn search(
    archive: &dyn Archive,
    cluster: Cluster,
    filter: &RunFilter,
    mut ids: Range<u64>,
    size: usize,
) -> Result<Listing> {
    ids.start = ids.start.max(filter.since.map_or(0, first_id));
    if let Some(until) = filter.until {
        let ahead = archive.last_ahead(cluster, until / MINUTE).await?;
        ids.end = ids.end.min(first_id(until).saturating_add(AHEAD).max(ahead + 1));
    }
    let (ways, mut runs, mut bytes) = (ways(cluster, filter), Vec::new(), 0);
    for round in 0..ROUNDS {
        // One more than the page shows whether it is the last.
        let limit = if round == 0 { size + 1 } else { LATER_ROUND };
        let (candidates, mut floor) = sparsest(archive, &ways, &ids, limit).await?;
        if !candidates.is_empty() {
            let (found, whole) = archive.get(cluster, candidates).await?;
            if !whole {
                floor = found.last().map(|run| run.id);
            }
            for run in found.iter().filter(|run| filter.keeps(run)) {
                let summary = view::ended_summary(run);
                bytes += prost::Message::encoded_len(&summary);
                runs.push((run.id, summary));
            }
        }
        let Some(floor) = floor else { return Ok(Listing { runs, floor: None }) };
        ids.end = floor;
        if runs.len() >= size || bytes >= super::GET_BYTES {
            break;
        }
    }
    Ok(Listing { runs, floor: Some(ids.end) })
}

/// The ids from whichever way reaches furthest back, and the lowest of them if there may be more.
async fn sparsest(
    archive: &dyn Archive,
    ways: &[Way],
    ids: &Range<u64>,
    limit: usize,
) -> Result<(Vec<u64>, Option<u64>)> {
    let mut best: Option<(Vec<u64>, Option<u64>)> = None;
    for (indexes, keys) in ways.iter().filter(|_| !ids.is_empty()) {
        let mut found = Vec::new();
        for &index in *indexes {
            found.extend(archive.find(index, keys.clone(), ids.clone(), limit).await?);
        }
        found.sort_unstable_by(|a, b| b.cmp(a));
        found.truncate(limit);
        let floor = found.get(limit - 1).copied();
        if best.as_ref().is_none_or(|(_, lowest)| floor < *lowest) {
            best = Some((found, floor));
        }
    }
    Ok(best.unwrap_or_default())
}

fn ways(cluster: Cluster, filter: &RunFilter) -> Vec<Way> {
    let states = FINAL_STATES.into_iter().filter(|state| filter.states.is_empty() || filter.states.contains(state));
    let keys = |value: &str| states.clone().map(|state| key(cluster, state, value)).collect::<Vec<_>>();
    let mut ways: Vec<Way> = Vec::new();
    match (&filter.job, &filter.group) {
        (Some(job), Some(group)) if job.group() != group => return ways,
        (Some(job), _) => ways.push((&[Index::Job], keys(job.as_str()))),
        (None, Some(group)) => ways.push((&[Index::Group], keys(group))),
        (None, None) if filter.visible.is_empty() => {}
        (None, None) => {
            let groups: std::collections::BTreeSet<_> = filter.visible.iter().collect();
            ways.push((&[Index::Group], groups.into_iter().flat_map(|group| keys(group)).collect()));
        }
    }
    if let Some(agent) = &filter.agent {
        ways.push((&[Index::Agent, Index::MoreAgents], keys(agent)));
    }
    if ways.is_empty() {
        ways.push(match filter.states.is_empty() {
            true => (&[Index::All], vec![cluster.cast_signed()]),
            false => (&[Index::State], keys("")),
        });
    }
    ways
}
