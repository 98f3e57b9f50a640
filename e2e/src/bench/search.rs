//! Finding the most once-a-second jobs that a contender sustains.

use std::time::Duration;

use super::{Contender, Load, Patience, trial, trial::Trial};

/// The length of the trials that only guess.
const SHORT_ROUNDS: u32 = 5;
/// The search ends when a rate that held and one that did not are this close.
const STEP: f64 = 1.08;

pub struct Search {
    /// The trial at the highest rate that held for the whole time.
    pub best: Trial,
    /// Jobs a second and p99 lateness, of the short trials below that rate and of that one.
    pub curve: Vec<(u32, Duration)>,
}

/// Climbs from `from` in short trials, and then closes in with trials of the full length.
pub async fn search(contender: Contender, from: u32, seconds: u32) -> Search {
    let (mut curve, mut rate) = (Vec::new(), from);
    let guess = loop {
        let trial = trial(contender, Load::each_second(rate, SHORT_ROUNDS), Patience::WhileOnTime).await;
        curve.extend(trial.is_sustained().then_some((rate, trial.p99)));
        match trial.median.as_secs_f64() {
            _ if !trial.is_sustained() => break f64::from(rate) / 1.5,
            // The jobs of a round start one after another, so twice the median is the time that all of them take.
            median @ 0.15.. => break f64::from(rate) / (2.0 * median),
            _ => rate = rounded(f64::from(rate) * 3.2),
        }
    };
    let attempt = async |rate| {
        Some(trial(contender, Load::each_second(rate, seconds), Patience::WhileOnTime).await)
            .filter(Trial::is_sustained)
    };
    let best = close_in(rounded(guess), attempt).await;
    curve.retain(|&(rate, _)| rate < best.load.jobs);
    curve.push((best.load.jobs, best.p99));
    Search { best, curve }
}

/// A trial that fails ends early, so the search goes up in long strides and comes down in short ones.
async fn close_in<T>(mut rate: u32, mut attempt: impl AsyncFnMut(u32) -> Option<T>) -> T {
    let (mut best, mut has_failed) = (None, false);
    loop {
        match attempt(rate).await {
            Some(held) if has_failed => return held,
            Some(held) => (best, rate) = (Some((rate, held)), rounded(f64::from(rate) * STEP.powi(3)).max(rate + 1)),
            None => {
                (has_failed, rate) = (true, rounded(f64::from(rate) / STEP).min(rate - 1));
                assert!(rate > 0, "not even one job a second is sustained");
                if let Some((_, held)) = best.take_if(|(held, _)| f64::from(rate) < f64::from(*held) * 1.03) {
                    return held;
                }
            }
        }
    }
}

/// To two digits, and to three where the first is a 1 or a 2.
fn rounded(rate: f64) -> u32 {
    let unit = 10_f64.powf((rate / 30.0).log10().floor()).max(1.0);
    ((rate / unit).round() * unit) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_search_ends_just_under_the_limit_from_either_side() {
        for limit in [350, 2499, 31_000, 123_456] {
            for guess in [100, 350, 40_000, 300_000] {
                let found = close_in(guess, async |rate| (rate <= limit).then_some(rate)).await;
                assert!(found <= limit && f64::from(found) * 1.13 > f64::from(limit), "{found} for {limit}");
            }
        }
    }
}
