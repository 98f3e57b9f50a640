//! Finds cycles among jobs that run `after` each other.

use std::collections::HashMap;

use crate::name::JobName;

enum Visit {
    /// On the path, at this depth.
    Open(usize),
    Done,
}

/// A cycle that can be reached from `starts`. Each job in it runs after the next, and the last repeats the first.
///
/// `parents` is asked about each job once, and a long chain needs no stack.
pub fn find_cycle(
    starts: impl IntoIterator<Item = JobName>,
    parents: impl Fn(&JobName) -> Vec<JobName>,
) -> Option<Vec<JobName>> {
    let mut starts = starts.into_iter();
    let mut visits = HashMap::new();
    let mut path: Vec<(JobName, std::vec::IntoIter<JobName>)> = Vec::new();
    loop {
        let next = match path.last_mut() {
            Some((_, unseen)) => unseen.next(),
            None => Some(starts.next()?),
        };
        let Some(job) = next else {
            visits.insert(path.pop()?.0, Visit::Done);
            continue;
        };
        match visits.get(&job) {
            Some(Visit::Done) => {}
            Some(&Visit::Open(depth)) => return Some(path.drain(depth..).map(|(job, _)| job).chain([job]).collect()),
            None => {
                visits.insert(job.clone(), Visit::Open(path.len()));
                let unseen = parents(&job).into_iter();
                path.push((job, unseen));
            }
        }
    }
}
