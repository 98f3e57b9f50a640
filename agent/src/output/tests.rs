use std::{fs, sync::Arc};

use belfry_common::limits::{OUTPUT_TAIL_BYTES, OUTPUT_TAIL_CHUNKS};
use belfry_proto::{agent::Finished, v1::OutputStream};

use super::*;

fn write(shelf: &Arc<Shelf>, id: u64, pieces: &[&[u8]]) -> Finished {
    let (output, mut result) = (Output::new(shelf.clone(), id, None), Finished::default());
    for (number, piece) in pieces.iter().enumerate() {
        if number % 2 == 0 { output.stdout(piece) } else { output.stderr(piece) }
    }
    output.finish(&mut result);
    result
}

#[tokio::test]
async fn what_is_read_back_is_the_head_a_true_count_of_the_cut_and_the_tail() {
    let mut random = fastrand::Rng::with_seed(1);
    for id in 0..100 {
        let dir = tempfile::tempdir().unwrap();
        let whole: Vec<u8> = (0..random.usize(..10_000)).map(|_| random.u8(..)).collect();
        let pieces: Vec<_> = whole.chunks(random.usize(1..[20, 5000][id as usize % 2])).collect();
        let result = write(&Arc::new(Shelf::open(Some(dir.path()), 4096, 1 << 20)), id, &pieces);
        let tail: Vec<u8> = result.output_tail.iter().flat_map(|chunk| chunk.data.clone()).collect();
        assert!(whole.ends_with(&tail) && tail.len() <= OUTPUT_TAIL_BYTES);
        assert!(result.output_tail.len() <= OUTPUT_TAIL_CHUNKS && result.output_bytes == whole.len() as u64);

        let reopened = Arc::new(Shelf::open(Some(dir.path()), 4096, 1 << 20));
        let (mut reader, mut at, mut kept) = (Reader::open(reopened, id, true).unwrap(), 0, 0);
        while let Some(chunks) = reader.next().await {
            for chunk in chunks {
                if chunk.stream() == OutputStream::Notice {
                    assert!(at > 0);
                    at += str::from_utf8(&chunk.data).unwrap().split(' ').next().unwrap().parse::<usize>().unwrap();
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
    let shelf = Arc::new(Shelf::open(Some(dir.path()), 20_000, 30_000));
    (1..=10).for_each(|id| drop(write(&shelf, id, &[&[b'x'; 5000]])));
    write(&shelf, 11, &[]);
    assert_eq!(fs::read_dir(dir.path().join("output")).unwrap().count(), 3);
    let here: Vec<_> = (1..=12).filter(|&id| Reader::open(shelf.clone(), id, false).is_some()).collect();
    assert_eq!(here, [8, 9, 10, 11]);
    assert_eq!(Reader::open(shelf, 11, true).unwrap().next().await, None);
}

#[test]
fn a_reason_is_masked_before_it_is_shortened() {
    let output = Output::new(Arc::new(Shelf::open(None, 4096, 4096)), 1, None);
    output.hide("a-long-secret");
    let mut result = Finished { reason: format!("{}a-long-secret and more", "x".repeat(490)), ..Finished::default() };
    output.finish(&mut result);
    assert!(result.reason.ends_with("x*** and…"));
}
