//! Sends definitions to the cluster: in one request if they are few, else checked first and then in slices.

use std::collections::HashSet;

use belfry_common::jobfile::Definitions;
use belfry_proto::v1::{
    ApplyJobsRequest, ApplyOutcome, ApplyResult, Calendar, Channel, DeleteCalendarRequest, DeleteChannelRequest,
    DeleteJobRequest, Job,
};
use futures::{StreamExt, stream};

use super::plan::{self, Item, Size};
use crate::{
    address::Addressed,
    api::{Api, Link, Patience},
    failure::{Failure, Outcome},
    output::Progress,
};

/// Deletions in flight at once, so that the leader can commit them together.
const DELETES_AT_ONCE: usize = 32;

pub async fn apply(
    api: &Api,
    definitions: &Definitions,
    prune: Option<&str>,
    dry_run: bool,
) -> Outcome<Vec<ApplyResult>> {
    let items = plan::in_order(definitions);
    if plan::fits(&items, if dry_run { Size::MESSAGE } else { Size::SLICE }) {
        let Definitions { jobs, calendars, channels, .. } = definitions.clone();
        let prune_group = prune.unwrap_or_default().into();
        return send(api, ApplyJobsRequest { jobs, calendars, channels, prune_group, validate_only: dry_run }).await;
    }

    let mut line = Progress::default();
    let mut results = validate(api, &items, prune, &mut line).await?;
    if !dry_run {
        results.clear();
        // A new line of its own, so that the start of the changes shows however quickly the check went.
        line = Progress::default();
        for slice in plan::split(&items, Size::SLICE) {
            let so_far = format!("{} of {}", results.len(), items.len());
            line.show(format!("Applied {so_far}"));
            let stopped = |failure: Failure| failure.hint(format!("{so_far} were applied. Apply again to finish."));
            results.extend(send(api, plan::request(slice)).await.map_err(stopped)?);
        }
    }
    if let Some(group) = prune {
        let kept: Vec<_> = items.iter().filter(|item| item.group() == group).copied().collect();
        let pruned = match plan::fits(&kept, Size::MESSAGE) {
            true => {
                send(
                    api,
                    ApplyJobsRequest { prune_group: group.into(), validate_only: dry_run, ..plan::request(&kept) },
                )
                .await
            }
            false => prune_one_by_one(api, definitions, group, dry_run, &mut line).await,
        };
        let stopped =
            |failure: Failure| if dry_run { failure } else { failure.hint("All was applied, but not all pruned.") };
        results.extend(pruned.map_err(stopped)?.into_iter().filter(is_deletion));
    }
    Ok(results)
}

fn is_deletion(result: &ApplyResult) -> bool {
    result.outcome() == ApplyOutcome::Deleted
}

async fn send(api: &Api, request: ApplyJobsRequest) -> Outcome<Vec<ApplyResult>> {
    let few = request.jobs.len() <= 100 && request.prune_group.is_empty();
    let patience = if few { Patience::USUAL } else { Patience::BULK };
    Ok(api.call_with(patience, async |link| link.jobs().apply_jobs(request.clone()).await).await?.results)
}

/// What would happen to each definition that was given.
async fn validate(
    api: &Api,
    items: &[Item<'_>],
    prune: Option<&str>,
    line: &mut Progress,
) -> Outcome<Vec<ApplyResult>> {
    let sets = plan::for_validation(items, Size::MESSAGE).map_err(|group| {
        Failure::new(format!("the calendars, channels and chained jobs of group {group} are too many to check at once"))
            .hint("Apply them in parts, parents first.")
    })?;
    // Only the whole set can show that something which is to be pruned is still needed.
    let prune_group = prune.filter(|_| sets.len() == 1).unwrap_or_default();
    let (mut results, mut seen) = (Vec::new(), HashSet::new());
    for set in &sets {
        line.show(match results.len() {
            0 => format!("Checking {} definitions", items.len()),
            checked => format!("Checked {checked} of {}", items.len()),
        });
        let request = ApplyJobsRequest { prune_group: prune_group.into(), validate_only: true, ..plan::request(set) };
        let mut checked = send(api, request).await?;
        checked.retain(|result| !is_deletion(result) && seen.insert((result.kind.clone(), result.name.clone())));
        results.extend(checked);
    }
    Ok(results)
}

/// The stored definitions that the files do not hold.
pub fn unwanted<'a, T: Addressed>(stored: impl IntoIterator<Item = &'a T>, given: &[T]) -> Vec<&'a T> {
    let given: HashSet<_> = given.iter().map(T::address).collect();
    stored.into_iter().filter(|stored| !given.contains(&stored.address())).collect()
}

async fn prune_one_by_one(
    api: &Api,
    definitions: &Definitions,
    group: &str,
    dry_run: bool,
    line: &mut Progress,
) -> Outcome<Vec<ApplyResult>> {
    let stored = api.definitions(group).await?;
    let jobs = unwanted(plan::parents_first(&stored.jobs).into_iter().rev(), &definitions.jobs);
    let parents: HashSet<_> = stored.jobs.iter().flat_map(|job| &job.after).collect();
    let (parents, leaves): (Vec<&Job>, Vec<&Job>) = jobs.into_iter().partition(|job| parents.contains(&job.name));
    let calendars = unwanted(&stored.calendars, &definitions.calendars);
    let channels = unwanted(&stored.channels, &definitions.channels);
    let stages = [
        (deletions(&leaves), DELETES_AT_ONCE),
        (deletions(&parents), 1),
        (deletions(&calendars), DELETES_AT_ONCE),
        (deletions(&channels), DELETES_AT_ONCE),
    ];
    let (total, mut done) = (stages.iter().map(|(stage, _)| stage.len()).sum::<usize>(), 0);
    for (stage, at_once) in stages.iter().filter(|_| !dry_run) {
        let deletes = stage.iter().map(|result| api.delete(async |link| delete(link, result).await));
        let mut deletes = stream::iter(deletes).buffer_unordered(*at_once);
        while let Some(deleted) = deletes.next().await {
            deleted?;
            done += 1;
            line.show(format!("Pruned {done} of {total}"));
        }
    }
    Ok(stages.into_iter().flat_map(|(stage, _)| stage).collect())
}

fn deletions<T: Addressed>(definitions: &[&T]) -> Vec<ApplyResult> {
    let outcome = ApplyOutcome::Deleted.into();
    definitions
        .iter()
        .map(|one| ApplyResult { kind: T::KIND.into(), name: one.address(), outcome, warnings: vec![] })
        .collect()
}

async fn delete(link: Link, what: &ApplyResult) -> Result<tonic::Response<belfry_proto::wkt::Empty>, tonic::Status> {
    let name = what.name.clone();
    match what.kind.as_str() {
        Calendar::KIND => link.jobs().delete_calendar(DeleteCalendarRequest { name }).await,
        Channel::KIND => link.jobs().delete_channel(DeleteChannelRequest { name }).await,
        _ => link.jobs().delete_job(DeleteJobRequest { name, etag: String::new() }).await,
    }
}
