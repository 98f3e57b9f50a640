use std::{fs, sync::Arc};

use belfry_common::limits::{OUTPUT_TAIL_BYTES, OUTPUT_TAIL_CHUNKS};
use belfry_proto::{
    agent::{Finished, Outcome},
    v1::OutputStream,
};

use super::*;

fn write(store: &Arc<OutputStore>, id: u64, pieces: &[&[u8]]) -> Finished {
    write_as("a/j", store, id, pieces)
}

fn write_as(job: &str, store: &Arc<OutputStore>, id: u64, pieces: &[&[u8]]) -> Finished {
    let (output, mut result) = (Output::new(store.clone(), id, job, None), Finished::default());
    for (number, piece) in pieces.iter().enumerate() {
        if number % 2 == 0 { output.stdout(piece) } else { output.stderr(piece) }
    }
    output.finish(&mut result, 1);
    result
}

#[tokio::test]
async fn what_is_read_back_is_the_head_a_true_count_of_the_cut_and_the_tail() {
    let mut random = fastrand::Rng::with_seed(1);
    for id in 0..100 {
        let dir = tempfile::tempdir().unwrap();
        let whole: Vec<u8> = (0..random.usize(..10_000)).map(|_| random.u8(..)).collect();
        let pieces: Vec<_> = whole.chunks(random.usize(1..[20, 5000][id as usize % 2])).collect();
        let result = write(&Arc::new(OutputStore::open(Some(dir.path()), dir.path(), 4096, 1 << 20)), id, &pieces);
        let tail: Vec<u8> = result.output_tail.iter().flat_map(|chunk| chunk.data.clone()).collect();
        assert!(whole.ends_with(&tail) && tail.len() <= OUTPUT_TAIL_BYTES);
        assert!(result.output_tail.len() <= OUTPUT_TAIL_CHUNKS && result.output_bytes == whole.len() as u64);

        let reopened = Arc::new(OutputStore::open(Some(dir.path()), dir.path(), 4096, 1 << 20));
        let (mut reader, mut at, mut kept) = (Reader::open(reopened, id, true).unwrap(), 0, 0);
        while let Some(chunks) = reader.next().await {
            for chunk in chunks {
                if chunk.stream() == OutputStream::Notice {
                    assert!(at > 0);
                    assert_eq!(chunk.data, format!("{} bytes of output were cut here\n", chunk.cut_bytes).as_bytes());
                    at += chunk.cut_bytes as usize;
                } else {
                    assert!(whole[at..].starts_with(&chunk.data));
                    (at, kept) = (at + chunk.data.len(), kept + chunk.data.len());
                }
            }
        }
        assert!(at == whole.len() && kept <= 4096);
    }
}

#[tokio::test]
async fn the_oldest_output_gives_way_to_the_budget_and_silence_takes_no_file() {
    let dir = tempfile::tempdir().unwrap();
    let store = Arc::new(OutputStore::open(Some(dir.path()), dir.path(), 20_000, 30_000));
    (1..=10).for_each(|id| drop(write(&store, id, &[&[b'x'; 5000]])));
    write(&store, 11, &[]);
    assert_eq!(fs::read_dir(dir.path().join("output")).unwrap().count(), 3);
    let here: Vec<_> = (1..=12).filter(|&id| Reader::open(store.clone(), id, false).is_some()).collect();
    assert_eq!(here, [8, 9, 10, 11]);
    assert_eq!(Reader::open(store, 11, true).unwrap().next().await, None);
}

#[tokio::test]
async fn only_output_that_the_leader_will_keep_whole_goes_without_a_file() {
    for (outcome, shard_count, pieces, is_released, files) in [
        (Outcome::Succeeded, 1, vec![1000, 24], false, 0),
        (Outcome::Succeeded, 1, vec![1000, 25], false, 1),
        (Outcome::Succeeded, 1, vec![1; OUTPUT_TAIL_CHUNKS + 1], false, 1),
        (Outcome::Succeeded, 1, vec![5], true, 1),
        (Outcome::Succeeded, 2, vec![5], false, 1),
        (Outcome::Failed, 1, vec![5], false, 1),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(OutputStore::open(Some(dir.path()), dir.path(), 4096, 1 << 20));
        let output = Output::new(store.clone(), 1, "a/j", None);
        let mut follower = Reader::open(store.clone(), 1, true).unwrap();
        let mut whole = Vec::new();
        for (number, &length) in pieces.iter().enumerate() {
            let piece = vec![number as u8; length];
            if number % 2 == 0 {
                output.stdout(&piece)
            } else {
                output.stderr(&piece)
            }
            whole.extend(piece);
        }
        if is_released {
            output.release();
        }
        let mut result = Finished { outcome: outcome.into(), ..Finished::default() };
        output.finish(&mut result, shard_count);

        assert_eq!(fs::read_dir(dir.path().join("output")).into_iter().flatten().count(), files, "{pieces:?}");
        let mut read = Vec::new();
        while let Some(chunks) = follower.next().await {
            read.extend(chunks.into_iter().flat_map(|chunk| chunk.data));
        }
        assert_eq!((&read, result.output_bytes), (&whole, whole.len() as u64));
        let tail: Vec<u8> = result.output_tail.into_iter().flat_map(|chunk| chunk.data).collect();
        assert!(files == 1 || tail == whole);
    }
}

#[test]
fn a_flood_does_not_push_out_another_jobs_small_output() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Arc::new(OutputStore::open(Some(dir.path()), dir.path(), 1 << 20, 1 << 20));
    let has = |store: &Arc<OutputStore>, id| Reader::open(store.clone(), id, false).is_some();
    let (store, large) = (open(), vec![b'x'; 200_000]);
    write_as("shop/report", &store, 1, &[&[b'x'; 9000]]);
    for id in 2..20 {
        write_as(&format!("flood/job-{id}"), &store, id, &[&large]);
    }
    assert!(has(&store, 1) && !has(&store, 2) && has(&store, 19));

    // After a restart, and against attempts that fill the budget while they still run.
    let store = open();
    let running: Vec<_> = (20..30).map(|id| Output::new(store.clone(), id, "flood/live", None)).collect();
    running.iter().for_each(|output| output.stdout(&large));
    assert!(has(&store, 1) && !has(&store, 19));
}

#[test]
fn a_reason_is_masked_before_it_is_shortened() {
    let output = Output::new(Arc::new(OutputStore::open(None, &crate::temp_dir::choose(), 4096, 4096)), 1, "a/j", None);
    output.hide("a-long-secret");
    let mut result = Finished { reason: format!("{}a-long-secret and more", "x".repeat(490)), ..Finished::default() };
    output.finish(&mut result, 1);
    assert!(result.reason.ends_with("x*** and…"));
}
