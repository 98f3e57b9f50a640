//! What the fault run prints.

use std::{fmt, fs, time::Duration};

use belfry_common::time::Millis;

use super::{
    check::{Breach, Verdict},
    plan::{Fault, Harm, Kind, MEASURED, Node, Victims},
};

/// Breaches of one kind that are spelt out.
const SHOWN: usize = 20;

pub struct Report {
    pub verdict: Verdict,
    pub(super) seed: u64,
    pub(super) took: Duration,
    pub(super) caused: Vec<Fault>,
    pub(super) gaps: Vec<Gap>,
}

/// How long firing stopped after a fault of the leader alone.
pub struct Gap {
    pub harm: Harm,
    pub millis: Millis,
    /// The machine's load average over the last minute, where that is known.
    load: Option<f64>,
}

impl Gap {
    /// The longest time without a start, from the fault on.
    pub fn between(harm: Harm, fault: Millis, mut starts: Vec<Millis>) -> Self {
        starts.push(fault);
        starts.sort_unstable();
        let load = fs::read_to_string("/proc/loadavg").ok().and_then(|text| text.split(' ').next()?.parse().ok());
        Self { harm, millis: starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0), load }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} faults from seed {} in {} s\n", self.caused.len(), self.seed, self.took.as_secs())?;
        self.faults(f)?;
        self.outcomes(f)?;
        self.gaps(f)?;
        for kind in Breach::ALL {
            for what in self.verdict.of(kind).take(SHOWN) {
                writeln!(f, "{}: {what}", kind.name())?;
            }
        }
        writeln!(
            f,
            "{}",
            if self.verdict.breaches.is_empty() { "Every promise held." } else { "A promise was broken." }
        )
    }
}

impl Report {
    fn faults(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let harms = ["kill", "restart", "TERM", "freeze", "cut", "one-way"];
        writeln!(f, "{:<20}{}", "faults of", harms.map(|harm| format!("{harm:>9}")).concat())?;
        let who = |fault: &Fault| match fault.victims {
            Victims::One(Node(Kind::Etcd, _)) => "an etcd member",
            Victims::One(Node(Kind::Scheduler, _)) => "a scheduler",
            Victims::Leader(_) => "the leader",
            Victims::One(Node(Kind::Agent, _)) => "an agent",
            Victims::Every(_) => "all of one kind",
            Victims::Everything => "everything",
        };
        for row in ["an etcd member", "a scheduler", "the leader", "an agent", "all of one kind", "everything"] {
            let of = |harm| self.caused.iter().filter(move |one| who(one) == row && one.harm.to_string() == harm);
            writeln!(f, "  {row:<18}{}", harms.map(|harm| format!("{:>9}", of(harm).count())).concat())?;
        }
        writeln!(f)
    }

    fn outcomes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = &self.verdict;
        let mut line = |what: &str, count: usize| writeln!(f, "{what:<48}{count:>8}");
        line("occurrences due", verdict.due)?;
        for (answer, &count) in &verdict.answers {
            line(&format!("  {answer}"), count)?;
        }
        line("attempts witnessed", verdict.attempts)?;
        line("  cut short", verdict.cut_short)?;
        line("  reruns", verdict.reruns)?;
        Breach::ALL.into_iter().try_for_each(|kind| line(kind.name(), verdict.of(kind).count()))?;
        writeln!(f)
    }

    /// A gap depends on the machine, so one that is over its target is shown and fails nothing.
    fn gaps(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "firing stopped, ms      times    least   median     most   target     over     load")?;
        for harm in MEASURED {
            let mut gaps: Vec<_> = self.gaps.iter().filter(|gap| gap.harm == harm).collect();
            gaps.sort_by_key(|gap| gap.millis);
            let (Some(least), Some(most)) = (gaps.first(), gaps.last()) else { continue };
            let target = if harm == Harm::Term { 500 } else { 4000 };
            let over = gaps.iter().filter(|gap| gap.millis > target).count() as Millis;
            let figures = [gaps.len() as Millis, least.millis, gaps[gaps.len() / 2].millis, most.millis, target, over];
            let load = gaps.iter().map(|gap| gap.load).sum::<Option<f64>>();
            let load = load.map_or("?".into(), |sum| format!("{:.1}", sum / gaps.len() as f64));
            writeln!(f, "  leader {harm:<11}{}{load:>9}", figures.map(|figure| format!("{figure:>9}")).concat())?;
        }
        writeln!(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_that_was_on_its_way_does_not_hide_the_gap() {
        assert_eq!(Gap::between(Harm::Kill, 1000, vec![4310, 1005, 4300]).millis, 3295);
        assert_eq!(Gap::between(Harm::Kill, 1000, vec![4300]).millis, 3300);
    }
}
