//! A few connections, each of which has checked the schema.

use std::{
    error::Error,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_postgres::{Client, Row, types::Type};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::target::Target;
use crate::archive::{ArchiveError, Result};

/// Add to the end, and never change one that was released.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];
/// The advisory lock that migrations take: "belfry".
const MIGRATION_LOCK: i64 = 0x6265_6c66_7279;
/// Settings last for one transaction, so that a pooler such as PgBouncer can sit in between. Every query has an index
/// made for it, whatever stale statistics say. A frozen scheduler must not hold its locks against the next leader.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; \
    SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off; SET LOCAL idle_in_transaction_session_timeout = '10s'";

pub type Param<'a> = (&'a (dyn tokio_postgres::types::ToSql + Sync), Type);

pub struct Pool {
    target: Arc<Target>,
    timeout: Duration,
    places: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

struct Connection {
    client: Client,
    _task: AbortOnDropHandle<()>,
}

/// Dropping it closes its connection, which rolls it back.
pub struct Transaction<'a> {
    pool: &'a Pool,
    connection: Connection,
    _place: SemaphorePermit<'a>,
}

impl From<tokio_postgres::Error> for ArchiveError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(match (error.as_db_error(), error.source()) {
            (Some(refusal), _) => format!("PostgreSQL says: {}", refusal.message()),
            (None, Some(cause)) => format!("PostgreSQL: {error}: {cause}"),
            (None, None) => format!("PostgreSQL: {error}"),
        })
    }
}

impl Pool {
    pub fn new(target: Arc<Target>, size: usize, timeout: Duration) -> Self {
        Self { target, timeout, places: Semaphore::new(size), idle: Mutex::default() }
    }

    /// Runs `work`, which makes one transaction, within the pool's time limit.
    pub async fn limit<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeout, work).await.map_err(|_| {
            // After a failover the others would each hang in turn.
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
            ArchiveError::silent(self.timeout)
        })?
    }

    /// One statement, as a transaction.
    pub async fn query(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.limit(async {
            let transaction = self.begin().await?;
            let rows = transaction.query(sql, params).await?;
            transaction.commit().await.map(|()| rows)
        })
        .await
    }

    pub async fn begin(&self) -> Result<Transaction<'_>> {
        let place = self.places.acquire().await.map_err(|error| ArchiveError(error.to_string()))?;
        let begin = format!("{BEGIN}; SET LOCAL statement_timeout = {}", self.timeout.as_millis());
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        // The server may have closed one while it was idle.
        while let Some(connection) = idle() {
            if connection.client.batch_execute(&begin).await.is_ok() {
                return Ok(Transaction { pool: self, connection, _place: place });
            }
        }
        let connection = self.connect().await?;
        connection.client.batch_execute(&begin).await?;
        Ok(Transaction { pool: self, connection, _place: place })
    }

    async fn connect(&self) -> Result<Connection> {
        let (config, tls) = self.target.settings().map_err(ArchiveError)?;
        let (mut client, socket) = config.connect(MakeRustlsConnect::new(tls)).await?;
        // The client reports whatever ends it.
        let task = AbortOnDropHandle::new(tokio::spawn(async { _ = socket.await }));
        migrate(&mut client).await?;
        Ok(Connection { client, _task: task })
    }
}

impl Transaction<'_> {
    pub async fn query(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        Ok(self.connection.client.query_typed(sql, params).await?)
    }

    pub async fn commit(self) -> Result<()> {
        self.connection.client.batch_execute("COMMIT").await?;
        self.pool.idle.lock().unwrap_or_else(PoisonError::into_inner).push(self.connection);
        Ok(())
    }
}

/// Of schedulers that start together, one migrates while the others wait.
async fn migrate(client: &mut Client) -> Result<()> {
    let transaction = client.transaction().await?;
    let lock = format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s';
         SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"
    );
    transaction.batch_execute(&lock).await?;
    // Asking first lets a role that may not create tables use those that another made.
    let exists =
        "SELECT FROM pg_tables WHERE tablename = 'belfry_schema' AND schemaname = ANY (current_schemas(false))";
    if transaction.query_typed(exists, &[]).await?.is_empty() {
        transaction.batch_execute("CREATE TABLE belfry_schema (version integer PRIMARY KEY)").await?;
    }
    let version = transaction.query_typed_one("SELECT coalesce(max(version), 0) FROM belfry_schema", &[]).await?;
    let version = version.try_get::<_, i32>(0)? as usize;
    let missing = MIGRATIONS.get(version..).ok_or(ArchiveError::newer_schema(version, MIGRATIONS.len()))?;
    for (version, sql) in (version + 1..).zip(missing) {
        transaction.batch_execute(&format!("{sql} INSERT INTO belfry_schema VALUES ({version})")).await?;
    }
    Ok(transaction.commit().await?)
}
