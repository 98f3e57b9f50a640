//! Keeps etcd under its quota, and brings it back when it has gone over.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use etcd_client::{AlarmAction, AlarmMember, AlarmOptions, AlarmType, CompactionOptions, Error};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tonic::Code;

use super::{Etcd, EtcdOptions, Pace, endpoints::describe, kv};
use crate::store::{Commit, StoreError, Usage};

/// About what etcd's file grows by for each key written, beyond the key and the value.
const KEY_OVERHEAD: usize = 300;
/// A quiet cluster's history is dropped this often too.
const QUIET_STEP: Duration = Duration::from_secs(300);
/// A nearly full cluster writes little, so bytes written would never free it.
const URGENT_STEP: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(300);

pub struct Space {
    etcd: Arc<Etcd>,
    quota: u64,
    shared: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Bytes since the last step.
    written: u64,
    /// When the last step was; `None` in a new term.
    stepped: Option<Instant>,
    /// Whether the last try at a step failed.
    failing: bool,
    /// At most one task. It ends with the store.
    rescue: JoinSet<()>,
    /// When the last rescue began, and the rest that follows it.
    rescued: Option<(Instant, Duration)>,
}

impl Space {
    pub fn new(etcd: Arc<Etcd>, options: &EtcdOptions) -> Self {
        Self { etcd, quota: options.etcd_quota, shared: options.etcd_shared, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wrote(&self, commit: &Commit) {
        self.state().written += (commit.bytes() + (commit.definitions.len() + 2) * KEY_OVERHEAD) as u64;
    }

    /// Nobody knows how much the last leader wrote, so a term begins with a step.
    pub fn begin_term(&self) {
        self.state().stepped = None;
    }

    pub async fn maintain(&self) -> Result<Usage, StoreError> {
        let status = self.etcd.endpoints.call(Pace::QUICK, |mut client| async move {
            match client.status().await {
                // Some releases show it to root alone, which a tenant is not.
                Err(Error::GRpcStatus(status)) if self.shared && status.code() == Code::PermissionDenied => Ok(None),
                status => status.map(Some),
            }
        });
        let Some(status) = status.await? else { return Ok(Usage::default()) };
        // etcd tells its quota from 3.6 on.
        let told = u64::try_from(status.db_size_quota()).ok().filter(|told| *told > 0);
        let quota_bytes = told.map_or(self.quota, |told| told.min(self.quota));
        let size_bytes = status.raft_used_db_size().cast_unsigned();
        let alarm = status.errors().iter().any(|error| error.contains("NOSPACE"));
        let nearly_full = alarm || size_bytes >= quota_bytes / 5 * 4;

        let due = {
            let state = self.state();
            let since = state.stepped.map_or(Duration::MAX, |at| at.elapsed());
            state.written >= quota_bytes / 16 || since >= if nearly_full { URGENT_STEP } else { QUIET_STEP }
        };
        if alarm {
            self.rescue();
        } else if due && !self.shared {
            // The usage matters most when compaction fails, so a failure is logged, not returned.
            let stepped = self.step().await;
            let was_failing = std::mem::replace(&mut self.state().failing, stepped.is_err());
            match stepped {
                Err(StoreError::Full(_)) => self.rescue(),
                Err(error) if !was_failing => tracing::warn!(%error, "cannot compact etcd; will keep trying"),
                _ => {}
            }
        }
        Ok(Usage { size_bytes, quota_bytes, nearly_full })
    }

    /// Compacts up to the mark, and moves the mark to now. A step of history remains, for loads and followers.
    async fn step(&self) -> Result<(), StoreError> {
        let (etcd, written) = (&*self.etcd, self.state().written);
        let mark = etcd
            .endpoints
            .call(Pace::QUICK, |client| async move { kv(&client).get(etcd.keys.mark.as_str(), None).await });
        if let Some(revision) = mark.await?.kvs().first().map(|mark| mark.mod_revision()) {
            let compact = |client| async move { kv(&client).compact(revision, None).await.map(drop) };
            done_already(etcd.endpoints.call(Pace::WRITE, compact).await)?;
            tracing::debug!(revision, "compacted etcd");
        }
        let put = |client| async move { kv(&client).put(etcd.keys.mark.as_str(), "", None).await };
        etcd.endpoints.call(Pace::WRITE, put).await?;
        let mut state = self.state();
        state.written = state.written.saturating_sub(written);
        state.stepped = Some(Instant::now());
        Ok(())
    }

    /// Starts a rescue if `error` calls for one, and adds what happens next to its message.
    pub fn noting(&self, error: StoreError) -> StoreError {
        let StoreError::Full(why) = error else { return error };
        self.rescue();
        StoreError::Full(match self.shared {
            true => format!("{why}; compact and defragment it, then run `etcdctl alarm disarm`"),
            false => format!("{why}; Belfry is freeing room, and if this lasts, raise etcd's quota and --etcd-quota"),
        })
    }

    /// The alarm blocks leases and elections, so any scheduler that meets it does this, leader or not.
    fn rescue(&self) {
        let mut state = self.state();
        state.rescue.try_join_next();
        if self.shared || !state.rescue.is_empty() {
            return;
        }
        // Defragmenting stalls etcd, and is futile while live data fills it, so repeats come ever more slowly.
        let rest = match state.rescued {
            Some((at, rest)) if at.elapsed() < LONGEST_REST * 2 => (rest * 2).min(LONGEST_REST),
            _ => Duration::from_secs(1),
        };
        state.rescued = Some((Instant::now(), rest));
        let (etcd, quota) = (self.etcd.clone(), self.quota);
        state.rescue.spawn(async move {
            if let Err(error) = lift_alarm(&etcd, quota).await {
                tracing::error!(%error, "cannot lift etcd's NOSPACE alarm");
            }
            sleep(rest).await;
        });
    }
}

fn done_already(compaction: Result<(), StoreError>) -> Result<(), StoreError> {
    compaction.or_else(|error| if error == StoreError::Compacted { Ok(()) } else { Err(error) })
}

async fn alarms(etcd: &Etcd) -> Result<Vec<AlarmMember>, StoreError> {
    let get =
        |mut client: etcd_client::Client| async move { client.alarm(AlarmAction::Get, AlarmType::Nospace, None).await };
    Ok(etcd.endpoints.call(Pace::BULK, get).await?.alarms().to_vec())
}

async fn lift_alarm(etcd: &Etcd, quota: u64) -> Result<(), StoreError> {
    if alarms(etcd).await?.is_empty() {
        return Ok(());
    }
    tracing::warn!("etcd has reached its quota: compacting and defragmenting it");
    let revision = etcd.position().await?.revision;
    let compact = |client| async move {
        kv(&client).compact(revision, Some(CompactionOptions::new().with_physical())).await.map(drop)
    };
    done_already(etcd.endpoints.call(Pace::CHORE, compact).await)?;

    // One at a time, so that the others keep a quorum.
    for (index, member) in etcd.endpoints.addresses().enumerate() {
        if alarms(etcd).await?.is_empty() {
            return Ok(());
        }
        let defragment = async {
            let mut client = etcd.endpoints.link(index).await?;
            let size = client.status().await.map_err(|error| describe(&error))?.db_size().cast_unsigned();
            if size < quota / 2 {
                tracing::warn!(%member, size, quota, "etcd is full well below --etcd-quota: check that it is right");
            }
            client.defragment().await.map_err(|error| describe(&error))
        };
        if let Err(error) = timeout(Pace::CHORE.limit, defragment).await.unwrap_or(Err("no answer in time".into())) {
            tracing::warn!(%member, error, "cannot defragment an etcd member");
        }
    }
    for alarm in alarms(etcd).await? {
        let mut options = AlarmOptions::new();
        options.with_member(alarm.member_id());
        let options = &options;
        let disarm = |mut client: etcd_client::Client| async move {
            client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options.clone())).await
        };
        etcd.endpoints.call(Pace::BULK, disarm).await?;
    }
    tracing::info!("lifted etcd's NOSPACE alarm");
    Ok(())
}
