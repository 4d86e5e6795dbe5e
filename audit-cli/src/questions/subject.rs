//! `subject`: which calls released one subject's data, and which fields.

use serde_json::json;

use super::survey::{Doubts, Survey};
use crate::{
    failure::Failure,
    input::Scope,
    output::Answer,
    row::State,
    search::{Doubt, Selection},
    words,
};

const COLUMNS: &[&str] = &["seq", "time", "tenant", "agent", "user", "tool", "fields"];

pub fn run(scope: &Scope, selection: &Selection, subject: &str) -> Result<(), Failure> {
    let mut survey = Survey::of_calls(scope, selection)?;
    let columns = scope.with_source(COLUMNS);
    let mut answer = Answer::new(scope.format, &[&columns])?;
    answer.table(&format!("Calls that released data about {subject}"), &columns)?;
    let kind = type_of(subject);
    let mut doubts = Doubts::default();
    let (mut released, mut withheld, mut of_other_types) = (0, 0, 0);
    let (mut tenant, mut several_tenants) = (None, false);
    survey.read(|row| {
        let named = row.is_about(subject);
        let relevant = named || row.released_data() || !row.is("call");
        if !relevant || !doubts.admits_call(row, selection.test(row)) {
            return Ok(());
        }
        if !row.released_data() {
            withheld += 1;
        } else if named {
            released += 1;
            several_tenants |= *tenant.get_or_insert(row.name("tenant")) != row.name("tenant");
            let names = ["tenant", "agent", "user", "tool"].map(|key| json!(row.name(key)));
            let fields: Vec<_> = row.released_paths().collect();
            let start = row
                .source()
                .map(|it| json!(it))
                .into_iter()
                .chain([json!(row.seq), json!(row.time)]);
            answer.row(start.chain(names).chain([json!(fields)]))?;
        } else if row.state == State::Erased {
            doubts.add(Doubt::Erased);
        } else if row.may_have_more_subjects() {
            doubts.add(Doubt::NoSubjects);
        } else if row.list("subjects").map(|it| type_of(it) == kind).max() == Some(false) {
            of_other_types += 1;
        }
        Ok(())
    })?;

    let (calls, silent) = (words::calls(released), doubts.total());
    let found = format!("{calls} released data about {subject}, and {silent} more cannot say");
    answer.say("Answer", &found)?;
    doubts.report(&mut answer)?;
    if several_tenants {
        let warning = "each tenant has its own ids, so these may be different people; add --tenant";
        answer.say("Warning", warning)?;
    }
    if withheld > 0 {
        let calls = words::count(withheld, "more call", "more calls");
        answer.say("Note", &format!("{calls} asked about {subject} and got no data"))?;
    }
    if of_other_types > 0 {
        let note = format!(
            "{} recorded only subjects of other types than {kind}; a tool records only the types \
             that the policy tells it to",
            words::calls(of_other_types)
        );
        answer.say("Note", &note)?;
    }
    if released > 0 {
        answer
            .say("Note", "the fields are those of the whole reply, which may cover others too")?;
    }
    survey.conclude(&mut answer)
}

fn type_of(subject: &str) -> &str {
    subject.split_once(':').map_or(subject, |(kind, _)| kind)
}
