//! `RunService`.

use belfry_common::name::{self, RunId};
use belfry_proto::v1::{self, Role, RunState, run_service_server::RunService};
use futures::stream;
use tonic::{Request, Response};

use super::{Answer, Api, Feed, address, authorize, group_filter, instant, page::Page, request_id};
use crate::{
    access::Caller,
    engine::Engine,
    node::RunFilter,
    refusal::Refusal,
    state::{Run, is_final},
    view,
};

#[tonic::async_trait]
impl RunService for Api {
    async fn get_run(&self, request: Request<v1::GetRunRequest>) -> Answer<v1::Run> {
        let (caller, request) = authorize(request, Role::Viewer)?;
        Ok(Response::new(self.show_run(&caller, run_id(&request.name)?).await?))
    }

    async fn list_runs(&self, request: Request<v1::ListRunsRequest>) -> Answer<v1::ListRunsResponse> {
        let (caller, request) = authorize(request, Role::Viewer)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let states = request
            .states
            .iter()
            .map(|&state| RunState::try_from(state).map_err(|error| Refusal::invalid("states", error)));
        if !request.agent.is_empty() {
            name::check(&request.agent).map_err(|error| Refusal::invalid("agent", error))?;
        }
        let filter = RunFilter {
            states: states.collect::<Result<_, _>>()?,
            agent: Some(request.agent).filter(|agent| !agent.is_empty()),
            since: instant("since", request.since)?,
            until: instant("until", request.until)?,
            ..filter(&caller, &request.job, request.group)?
        };
        let before = page.after_number()?.unwrap_or(u64::MAX);
        self.answer(move |engine| list_stored(engine, &filter, &page, before)).await
    }

    async fn cancel_run(&self, request: Request<v1::CancelRunRequest>) -> Answer<v1::Run> {
        let (caller, request) = authorize(request, Role::Operator)?;
        let id = run_id(&request.name)?;
        self.answer(move |engine| {
            stored(engine, &caller, id).ok_or_else(|| unknown(id))?;
            engine.cancel_run(caller.name(), id)?;
            Ok(view::run(engine, &engine.state().runs[&id]))
        })
        .await
    }

    async fn retry_run(&self, request: Request<v1::RetryRunRequest>) -> Answer<v1::Run> {
        let (caller, request) = authorize(request, Role::Operator)?;
        let (old, id) = (self.find_run(&caller, run_id(&request.name)?).await?, request_id(request.request_id)?);
        self.start_run(caller.clone(), move |engine| engine.retry_run(caller.name(), &old, &id)).await
    }

    type WatchRunsStream = Feed<v1::Run>;

    async fn watch_runs(&self, request: Request<v1::WatchRunsRequest>) -> Answer<Self::WatchRunsStream> {
        let (caller, request) = authorize(request, Role::Viewer)?;
        let id = (!request.name.is_empty()).then(|| run_id(&request.name)).transpose()?;
        let changes = self.node.desk()?.watch(RunFilter { id, ..filter(&caller, &request.job, request.group)? })?;
        let first = match id {
            Some(id) => Some(v1::Run { shards: Vec::new(), ..self.show_run(&caller, id).await? }),
            // Once the caller has the answer's headers, it misses no change.
            None => self.node.call(|_| Ok(None)).await?,
        };
        let runs = stream::unfold(Some((first, changes)), move |state| async move {
            let (first, mut changes) = state?;
            let run = match first {
                Some(run) => Ok(run),
                None => changes.recv().await.ok_or_else(watch_ended),
            };
            let over = id.is_some() && run.as_ref().is_ok_and(|run| is_final(run.state()));
            Some((run, (!over).then_some((None, changes))))
        });
        Ok(Response::new(self.guard(&caller, runs)))
    }

    type StreamLogsStream = Feed<v1::LogChunk>;

    async fn stream_logs(&self, request: Request<v1::StreamLogsRequest>) -> Answer<Self::StreamLogsStream> {
        let (caller, request) = authorize(request, Role::Viewer)?;
        let chunks = self.logs(caller.clone(), run_id(&request.name)?, request).await?;
        Ok(Response::new(self.guard(&caller, chunks)))
    }
}

impl Api {
    /// A copy of a run that the caller may see.
    pub(super) async fn find_run(&self, caller: &Caller, id: u64) -> Result<Run, Refusal> {
        let caller = caller.clone();
        self.node.call(move |engine| Ok(stored(engine, &caller, id).cloned())).await?.ok_or_else(|| unknown(id))
    }

    async fn show_run(&self, caller: &Caller, id: u64) -> Result<v1::Run, Refusal> {
        let caller = caller.clone();
        let shown = self.node.call(move |engine| Ok(stored(engine, &caller, id).map(|run| view::run(engine, run))));
        shown.await?.ok_or_else(|| unknown(id))
    }

    /// Answers with the run that `start` makes, as it stands once it has had its chance of an agent.
    pub(super) async fn start_run(
        &self,
        caller: Caller,
        mut start: impl FnMut(&mut Engine) -> Result<u64, Refusal> + Send + 'static,
    ) -> Answer<v1::Run> {
        let started = self.node.call(move |engine| {
            let id = start(engine)?;
            engine.place();
            Ok((id, engine.state().runs.get(&id).map(|run| view::run(engine, run))))
        });
        Ok(Response::new(match started.await? {
            (_, Some(run)) => run,
            (id, None) => self.show_run(&caller, id).await?,
        }))
    }
}

fn run_id(text: &str) -> Result<u64, Refusal> {
    Ok(text.parse::<RunId>()?.0)
}

fn filter(caller: &Caller, job: &str, group: String) -> Result<RunFilter, Refusal> {
    let job = (!job.is_empty()).then(|| address(caller, job)).transpose()?;
    Ok(RunFilter {
        visible: caller.token.groups.clone(),
        job,
        group: group_filter(caller, group)?,
        ..Default::default()
    })
}

/// Another group's run looks like none at all.
fn stored<'a>(engine: &'a Engine, caller: &Caller, id: u64) -> Option<&'a Run> {
    engine.state().runs.get(&id).map(|run| &**run).filter(|run| caller.sees(run.group()))
}

fn unknown(id: u64) -> Refusal {
    Refusal::NotFound(format!(
        "there is no run {}, or it is no longer kept; `belfry run list` shows the runs",
        RunId(id)
    ))
}

pub(super) fn watch_ended() -> Refusal {
    Refusal::Unavailable("the leader changed, or this reader fell too far behind: call again".into())
}

/// A page of the runs that the store has, with ids below `before`.
fn list_stored(engine: &Engine, filter: &RunFilter, page: &Page, before: u64) -> Result<v1::ListRunsResponse, Refusal> {
    let state = engine.state();
    let show = |_: &u64, run: &Run| filter.keeps(run).then(|| view::summary(engine, run));
    let job = filter.job.as_ref().and_then(|name| state.job(name.as_str()));
    let (runs, next_page_token) = match job {
        Some(job) => {
            let mut ids: Vec<_> = job.history.iter().chain(&job.live).copied().filter(|&id| id < before).collect();
            ids.sort_unstable();
            page.fill(ids.into_iter().rev().map(|id| (id, &*state.runs[&id])), show)
        }
        None => page.fill(state.runs.range(..before).rev().map(|(&id, run)| (id, &**run)), show),
    };
    let incomplete = match job {
        Some(job) => {
            let totals = job.progress.totals.unwrap_or_default();
            let v1::RunTotals { succeeded, failed, timed_out, cancelled, lost, skipped, missed } = totals;
            let kept: u64 = job.history.iter().map(|id| state.runs[id].status.more + 1).sum();
            kept < succeeded + failed + timed_out + cancelled + lost + skipped + missed
        }
        None => state.meta.trimmed,
    };
    let notice = match incomplete && next_page_token.is_empty() {
        true => "older runs are gone: without an archive, only the latest are kept".into(),
        false => String::new(),
    };
    Ok(v1::ListRunsResponse { runs, next_page_token, notice })
}
