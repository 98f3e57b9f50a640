//! Getting one attempt's output: from its record if that has it all, else from its agent.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use belfry_proto::{
    agent::{ReadOutput, SendOutputRequest},
    store::Attempt,
    v1::{OutputChunk, OutputStream, RunState},
};
use futures::{Stream, StreamExt, stream};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;

use crate::{access, node::Node, refusal::Refusal};

/// How long an agent has to begin its answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// Reads that agents have been asked for and have not begun.
const MAX_WAITING: usize = 10_000;

/// What an agent sends in one `SendOutput` call. `None` is its orderly end.
pub type Delivery = Option<SendOutputRequest>;

/// Pairs the readers of output with the agents that deliver it.
#[derive(Default)]
pub struct Outputs {
    /// By read id, which is random and is told to one agent only.
    waiting: Mutex<FxHashMap<u64, mpsc::Sender<Delivery>>>,
}

pub fn notice(text: String) -> OutputChunk {
    OutputChunk { stream: OutputStream::Notice.into(), data: (text + "\n").into_bytes() }
}

/// Whether the record holds all that the attempt wrote.
pub fn is_whole(attempt: &Attempt) -> bool {
    let reported = !matches!(attempt.state(), RunState::Running | RunState::Lost) || attempt.output_bytes > 0;
    reported && attempt.output_tail.iter().map(|chunk| chunk.data.len() as u64).sum::<u64>() == attempt.output_bytes
}

impl Outputs {
    /// Where to put what an agent delivers for this read.
    pub fn claim(&self, read_id: u64) -> Option<mpsc::Sender<Delivery>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).remove(&read_id)
    }

    /// The attempt's output, or as much as can be had with a notice of what is missing.
    pub fn read<'a>(
        &'a self,
        node: &'a Node,
        group: &'a str,
        _run: u64,
        attempt: &'a Attempt,
        follow: bool,
    ) -> impl Stream<Item = Result<OutputChunk, Refusal>> + Send + 'a {
        let known = |chunks: Vec<OutputChunk>| stream::iter(chunks).map(Ok).boxed();
        stream::once(async move {
            if is_whole(attempt) {
                return known(attempt.output_tail.clone());
            }
            match self.ask_agent(node, group, attempt, follow).await {
                Ok(Ok(chunks)) => chunks.boxed(),
                // Just after a change of leader, the agent is on its way.
                Ok(Err(why)) if follow && attempt.state() == RunState::Running && why.ends_with(NOT_CONNECTED) => {
                    stream::iter([Err(Refusal::Unavailable(format!("{why}: try again")))]).boxed()
                }
                Ok(Err(why)) if attempt.output_tail.is_empty() => {
                    known(vec![notice(format!("the output cannot be shown: {why}"))])
                }
                Ok(Err(why)) => known(
                    [
                        vec![notice(format!("only the end of the output can be shown: {why}"))],
                        attempt.output_tail.clone(),
                    ]
                    .concat(),
                ),
                Err(refusal) => stream::iter([Err(refusal)]).boxed(),
            }
        })
        .flatten()
    }

    /// The output as the attempt's agent has it, or why that cannot be had.
    pub async fn ask_agent(
        &self,
        node: &Node,
        group: &str,
        attempt: &Attempt,
        follow: bool,
    ) -> Result<Result<impl Stream<Item = Result<OutputChunk, Refusal>> + Send + use<>, String>, Refusal> {
        let read = ReadOutput { read_id: u64::from_le_bytes(access::random_bytes()), id: attempt.id, follow };
        let (sender, mut deliveries) = mpsc::channel(2);
        {
            let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            waiting.retain(|_, reader| !reader.is_closed());
            if waiting.len() >= MAX_WAITING {
                return Err(Refusal::Exhausted(format!(
                    "{MAX_WAITING} reads of output are waiting, which is the limit"
                )));
            }
            waiting.insert(read.read_id, sender);
        }
        let (agent, group) = (attempt.agent.clone(), group.to_owned());
        if !node.call(move |engine| Ok(engine.read_output(&agent, &group, read))).await? {
            return Ok(Err(format!("agent {} {NOT_CONNECTED}", attempt.agent)));
        }
        let first = match tokio::time::timeout(PATIENCE, deliveries.recv()).await {
            Ok(Some(Some(first))) if first.gone => return Ok(Err(format!("agent {} no longer has it", attempt.agent))),
            Ok(Some(Some(first))) => first,
            _ => return Ok(Err(format!("agent {} did not send it", attempt.agent))),
        };
        let rest = stream::unfold(Some(deliveries), |deliveries| async {
            let mut deliveries = deliveries?;
            match deliveries.recv().await {
                Some(delivery) => Some((delivery?.chunks.into_iter().map(Ok).collect(), Some(deliveries))),
                None => {
                    Some((vec![Err(Refusal::Unavailable("the connection to the agent broke: try again".into()))], None))
                }
            }
        });
        Ok(Ok(stream::iter(first.chunks).map(Ok).chain(rest.flat_map(stream::iter))))
    }
}

const NOT_CONNECTED: &str = "is not connected";
