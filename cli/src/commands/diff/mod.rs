//! `belfry diff`.

mod compare;
mod times;

use std::collections::BTreeSet;

use belfry_common::{jobfile::Definitions, name, time};
use belfry_proto::v1::{ApplyOutcome, FieldChange};
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tonic::Code;

use self::{compare::Change, times::Side};
use super::apply::{self, Prune};
use crate::{
    address::Addressed,
    api::{Api, Remote},
    failure::{Failure, Outcome},
    files::{self, Files},
    output::{self, Style, harmless, words},
};

/// Show what apply would change: the fields, and the fire times gained and lost
///
/// The exit code is 3 if there are changes, and 0 if there are none.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  belfry diff -f jobs.yaml
  belfry diff -f jobs/ --prune --group billing")]
pub struct Diff {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    prune: Prune,
    #[command(flatten)]
    remote: Remote,
}

impl Diff {
    pub async fn run(self) -> Outcome {
        let given = files::load(&self.files.paths)?;
        let prune = self.prune.group(&given)?;
        let api = self.remote.api()?;
        // What apply would refuse is an error here too. A viewer may not ask that, but may still compare.
        match apply::send::apply(&api, &given, prune, true).await {
            Ok(results) => apply::warn(&results, &given),
            Err(failure) if failure.code == Some(Code::PermissionDenied) => {}
            Err(failure) => return Err(failure),
        }
        let stored = fetch(&api, apply::groups(&given).chain(prune).collect()).await?;
        for channel in stored.channels.iter().filter(|channel| super::export::is_hidden(channel)) {
            if given.channels.iter().any(|given| given.address() == channel.address()) {
                output::warn(format!(
                    "the URL of channel {} is not compared: only editors may see it",
                    channel.short_address()
                ));
            }
        }

        let changes = compare::changes(&stored, &given, prune, time::now());
        if self.remote.json() {
            output::json_list("changes", &changes.iter().map(to_json).collect::<Vec<_>>())?;
        } else {
            changes.iter().for_each(print);
            output::note(summary(&changes));
        }
        if changes.is_empty() { Ok(()) } else { Err(Failure::negative()) }
    }
}

async fn fetch(api: &Api, groups: BTreeSet<&str>) -> Outcome<Definitions> {
    let mut all = Definitions::default();
    for group in groups {
        let stored = api.definitions(group).await?;
        all.jobs.extend(stored.jobs);
        all.calendars.extend(stored.calendars);
        all.channels.extend(stored.channels);
    }
    Ok(all)
}

fn to_json(change: &Change) -> Value {
    let times = |side: &Side| side.times.iter().copied().map(time::rfc3339).collect::<Vec<_>>();
    json!({
        "kind": change.kind,
        "name": change.address,
        "outcome": change.outcome,
        "fields": change.fields,
        "gainedTimes": times(&change.moves.gained),
        "lostTimes": times(&change.moves.lost),
    })
}

fn print(change: &Change) {
    let (style, sign, remark) = match change.outcome {
        ApplyOutcome::Created => (Style::Good, '+', " (new)"),
        ApplyOutcome::Deleted => (Style::Bad, '-', " (pruned)"),
        ApplyOutcome::Changed => (Style::Warn, '~', ""),
        _ => (Style::Warn, '~', " (through its calendar)"),
    };
    let name = harmless(name::short(&change.address));
    output::line(style.out(format!("{sign} {} {name}{remark}", change.kind.to_lowercase())));
    for field in &change.fields {
        print_field(field, change.outcome == ApplyOutcome::Created);
    }
    print_times("loses", Style::Bad, &change.moves.lost, &change.zones[0]);
    print_times("gains", Style::Good, &change.moves.gained, &change.zones[1]);
    output::line("");
}

fn print_field(change: &FieldChange, is_new: bool) {
    let FieldChange { field, old_value: old, new_value: new } = change;
    let [gone, come] = compare::differing_lines(old, new);
    let is_block = [old, new].iter().any(|text| text.trim_end().contains('\n'));
    if !is_block || gone.is_empty() && come.is_empty() {
        let text = if is_new { format!("{field}: {}", new.trim_end()) } else { words::field_change(change) };
        return output::line(format!("    {}", harmless(&text)));
    }
    output::line(format!("    {}:", harmless(field)));
    for (lines, style, sign) in [(gone, Style::Bad, '-'), (come, Style::Good, '+')] {
        for line in lines {
            output::line(style.out(format!("      {sign} {}", output::harmless_lines(line))));
        }
    }
}

fn print_times(verb: &str, style: Style, side: &Side, zone: &TimeZone) {
    for (index, &at) in side.times.iter().enumerate() {
        let more = if side.more && index + 1 == side.times.len() { ", and more" } else { "" };
        let verb = if index == 0 { verb } else { "" };
        output::line(format!("    {}{more}", style.out(format!("{verb:5} {}", words::with_weekday(at, zone)))));
    }
}

fn summary(changes: &[Change]) -> String {
    let verbs =
        [(ApplyOutcome::Created, "create"), (ApplyOutcome::Changed, "change"), (ApplyOutcome::Deleted, "delete")];
    let counted = verbs.into_iter().filter_map(|(outcome, verb)| {
        let count = changes.iter().filter(|change| change.outcome == outcome).count();
        (count > 0).then(|| format!("{count} to {verb}"))
    });
    if changes.is_empty() { "No changes.".into() } else { counted.collect::<Vec<_>>().join(", ") + "." }
}
