use tempfile::TempDir;

use super::*;
use crate::store::conformance::{batch, commit, definition, lead, load, suite};

fn open() -> (SqliteStore, TempDir) {
    let dir = TempDir::new().unwrap();
    (SqliteStore::open(dir.path()).unwrap(), dir)
}

suite!(open());

fn refusal(dir: &Path) -> String {
    SqliteStore::open(dir).err().unwrap().to_string()
}

#[tokio::test]
async fn a_restart_keeps_the_data_and_leads_at_once() {
    let (store, dir) = open();
    let old = lead(&store).await.term;
    store.commit(old, &commit(1, &[("a", Some("1"))])).await.unwrap();
    drop(store);
    let store = SqliteStore::open(dir.path()).unwrap();
    assert_ne!(lead(&store).await.term, old);
    assert_eq!(load(&store).await.1, [definition("a", "1"), batch(1)]);
    assert_eq!(store.follow(Position::default()).await.unwrap().next().await, Some(Err(StoreError::Compacted)));
}

#[test]
fn a_directory_in_use_is_refused() {
    let (_store, dir) = open();
    assert!(refusal(dir.path()).starts_with("another scheduler is using"));
}

#[test]
fn a_newer_or_foreign_file_is_refused() {
    let dir = open().1;
    let file = dir.path().join("store.db");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 2).unwrap();
    assert!(refusal(dir.path()).contains("schema version 2"));
    std::fs::write(&file, [b'x'; 4096]).unwrap();
    assert!(refusal(dir.path()).contains("not a database"));
}

#[tokio::test]
async fn a_file_of_schema_version_1_opens() {
    let dir = TempDir::new().unwrap();
    let written = "
        CREATE TABLE definitions (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
        CREATE TABLE journal (number INTEGER PRIMARY KEY, batch BLOB NOT NULL) STRICT;
        CREATE TABLE head (number INTEGER NOT NULL) STRICT;
        INSERT INTO definitions VALUES ('a', CAST('1' AS BLOB));
        INSERT INTO journal VALUES (7, CAST('batch 7' AS BLOB));
        INSERT INTO head VALUES (7);
        PRAGMA user_version = 1; PRAGMA journal_mode = WAL;";
    rusqlite::Connection::open(dir.path().join("store.db")).unwrap().execute_batch(written).unwrap();
    let store = SqliteStore::open(dir.path()).unwrap();
    store.commit(lead(&store).await.term, &commit(8, &[])).await.unwrap();
    assert_eq!(load(&store).await.1, [definition("a", "1"), batch(7), batch(8)]);
}

#[tokio::test]
async fn a_full_store_refuses_writes_until_there_is_room() {
    let (store, _dir) = open();
    let term = lead(&store).await.term;
    // SQLite reports this limit just as it does a full disk.
    let limit = async |pages| store.database.lock().await.connection.pragma_update(None, "max_page_count", pages);
    limit(10).await.unwrap();
    let large = Commit { batch: vec![0; 1 << 20].into(), ..commit(1, &[("a", Some("1"))]) };
    assert!(matches!(store.commit(term, &large).await, Err(StoreError::Full(_))));
    assert_eq!((store.confirm(term).await, load(&store).await.1), (Ok(()), vec![]));
    limit(10_000).await.unwrap();
    assert_eq!(store.commit(term, &large).await, Ok(()));
}

#[tokio::test]
async fn the_file_shrinks_after_its_data_has() {
    let (store, _dir) = open();
    let term = lead(&store).await.term;
    for number in 1..=24 {
        store.commit(term, &Commit { batch: vec![0; 1 << 20].into(), ..commit(number, &[]) }).await.unwrap();
    }
    store.commit(term, &Commit { trim_below: 25, ..commit(25, &[]) }).await.unwrap();
    for _ in 0..10 {
        assert!(store.maintain().await.unwrap().size_bytes < 1 << 20);
    }
    let database = store.database.lock().await;
    let pages: i64 = database.connection.pragma_query_value(None, "page_count", |row| row.get(0)).unwrap();
    assert!(pages * 4096 < 17 << 20, "{pages}");
}
