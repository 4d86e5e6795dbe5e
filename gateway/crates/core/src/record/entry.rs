//! What the ledger says of a call.

use std::{borrow::Cow, sync::Arc};

use exeat_base::text::clip;
use exeat_ledger::{
    Data, Detail, Draft, Entry, Hash, Kind, Outcome, Reason, TooLarge, data, reply_digest,
    subject::is_inexact,
};
use exeat_policy::Tool;
use exeat_sql_guard::Guarded;
use indexmap::IndexSet;
use tokio::time::Instant;

use crate::{
    approval::Approval,
    arguments::{Named, subjects_named},
    call::Call,
    coordinator::Reservation,
    filter::{Block, Presented, Trace},
    refusal::Refusal,
    source::Statement,
};

/// What is kept of the arguments of a call that never ran, and of the name of an unknown tool.
const REFUSED_ARGUMENT_BYTES: usize = 4096;
const UNKNOWN_NAME_BYTES: usize = 256;
const REFUSED_SUBJECTS: usize = 100;

/// What was decided about a call that may run.
pub(crate) struct Admitted {
    pub tool: Arc<Tool>,
    pub statement: Option<Statement>,
    pub named: Named,
    pub budget: Option<Reservation>,
    /// The approval that it uses up.
    pub approval: Option<Approval>,
    /// The `seq` of its intent, unless it is a plain read.
    pub intent: Option<u64>,
    pub deadline: Instant,
}

pub(super) struct Record<'a> {
    kind: Kind,
    pub entry: Entry<'a>,
    detail: Detail<'a>,
    fields: Vec<&'a str>,
    arguments: Cow<'a, str>,
    subjects: Option<Cow<'a, [String]>>,
}

impl Admitted {
    /// Unless this is called, the call's share of the budget is given back.
    pub(super) fn spend_budget(&self) {
        self.budget.iter().for_each(Reservation::spend);
    }

    fn guarded(&self) -> Option<&Guarded> {
        self.statement.as_ref()?.guarded.as_deref()
    }

    pub fn foreseen(&self) -> Option<&[String]> {
        foreseen(&self.tool, self.statement.as_ref(), &self.named)
    }

    /// Whose data a result is, or `None` if it cannot say. The entry and the limits both go by this.
    pub fn whose<'a>(&'a self, trace: &'a Trace) -> Option<Cow<'a, [String]>> {
        // A write's answer that was not read did not tell whom the write was about.
        let is_unread = trace.discarded.is_some() && !self.tool.subjects.in_result.is_empty();
        let is_vague = trace.subjects_unknown || trace.subjects.iter().any(|it| is_inexact(it));
        let is_known = self.foreseen().is_some() && !is_vague && !is_unread;
        is_known.then(|| self.subjects_with(&trace.subjects))
    }

    fn subjects_with<'a>(&'a self, in_result: &'a [String]) -> Cow<'a, [String]> {
        if self.named.subjects.is_empty() {
            return in_result.into();
        }
        let subjects: IndexSet<_> = self.named.subjects.iter().chain(in_result).collect();
        subjects.into_iter().cloned().collect()
    }
}

/// The subjects that a call has `named`, or `None` if no result of it could say whose data it is.
pub(crate) fn foreseen<'a>(
    tool: &Tool,
    statement: Option<&Statement>,
    Named { subjects: named, may_be_more }: &'a Named,
) -> Option<&'a [String]> {
    let is_unknown = !tool.subjects.declared
        || statement.and_then(|it| it.guarded.as_ref()).is_some_and(|it| !it.subjects_known)
        || *may_be_more
        || tool.subjects.lacks_a_type(named)
        || named.iter().any(|listed| is_inexact(listed));
    (!is_unknown).then_some(named)
}

impl<'a> Record<'a> {
    pub fn refused(
        call: &'a Call,
        whole: &[u8],
        tool: Option<&'a Tool>,
        refusal: &'a Refusal,
        policy: Hash,
    ) -> Self {
        let mut record = Self::new(Kind::Call, call, tool, policy);
        let start =
            String::from_utf8_lossy(whole.get(..REFUSED_ARGUMENT_BYTES + 4).unwrap_or(whole));
        record.arguments = clip(&start, REFUSED_ARGUMENT_BYTES).to_owned().into();
        record.detail.arguments_bytes = Some(whole.len());
        record.detail.arguments_hash = Some(Hash::of(whole));
        if tool.is_none() || refusal.0.reason == Reason::UnknownTool {
            record.detail.unknown_tool =
                call.tool_name().map(|name| clip(name, UNKNOWN_NAME_BYTES));
        }
        if let Some(tool) = tool.filter(|tool| !tool.subjects.arguments.is_empty()) {
            let mut named = subjects_named(tool, call.arguments()).subjects;
            if named.len() > REFUSED_SUBJECTS {
                record.entry.data =
                    data::Call { subjects_unknown: true, ..Default::default() }.into_data();
            }
            named.truncate(REFUSED_SUBJECTS);
            record.subjects = Some(named.into());
        }
        record.end_with_refusal(refusal);
        record
    }

    pub fn intent(
        call: &'a Call,
        arguments: &'a [u8],
        admitted: &'a Admitted,
        policy: Hash,
    ) -> Self {
        let mut record = Self::admitted(Kind::Intent, call, arguments, admitted, &[], policy);
        record.describe(admitted, true, false, None);
        record
    }

    pub fn ended(
        call: &'a Call,
        arguments: &'a [u8],
        admitted: &'a Admitted,
        ending: Result<&'a Presented, &'a Refusal>,
        policy: Hash,
    ) -> Self {
        let subjects = ending.map_or(&[][..], |presented| &presented.trace().subjects);
        let mut record = Self::admitted(Kind::Call, call, arguments, admitted, subjects, policy);
        record.entry.intent = admitted.intent;
        match ending {
            Ok(presented) => record.end_with_result(presented),
            Err(refusal) => record.end_with_refusal(refusal),
        }
        // A write has spent its share at its intent. A read spends it only if something left.
        let something_left =
            ending.map_or_else(|refusal| refusal.0.quotes_source.is_some(), |_| true);
        let declared = &admitted.tool.subjects;
        let subjects_unknown = match ending {
            Ok(presented) => admitted.whose(presented.trace()).is_none(),
            Err(_) => something_left,
        };
        let spends = something_left && admitted.intent.is_none();
        let trace = ending.ok().map(Presented::trace);
        record.describe(admitted, spends, subjects_unknown && declared.declared, trace);
        record
    }

    /// Its subjects, if any of their fields left.
    pub fn subjects_shown(&self) -> &[String] {
        self.subjects.as_deref().filter(|_| !self.fields.is_empty()).unwrap_or_default()
    }

    pub fn spends_budget(&self) -> bool {
        matches!(&self.entry.data, Some(Data::Call(call)) if call.budget_day.is_some())
    }

    pub fn draft(&self) -> Result<Draft, TooLarge> {
        let fields = (self.kind == Kind::Call).then_some(self.fields.as_slice());
        let entry = Entry { fields, data: self.entry.data.clone(), ..self.entry };
        let detail = Detail {
            arguments: Some(&self.arguments),
            subjects: self.subjects.as_deref(),
            ..self.detail
        };
        Draft::new(self.kind, &entry, &detail)
    }

    fn new(kind: Kind, call: &'a Call, tool: Option<&'a Tool>, policy: Hash) -> Self {
        let (entry, detail) = call.caller.key().as_record();
        Self {
            kind,
            entry: Entry {
                tool: tool.map(|tool| tool.name.as_str()),
                policy: Some(policy),
                ..entry
            },
            detail: Detail { context: Some(&call.caller.context), ..detail },
            fields: Vec::new(),
            arguments: Cow::default(),
            subjects: None,
        }
    }

    fn admitted(
        kind: Kind,
        call: &'a Call,
        arguments: &'a [u8],
        admitted: &'a Admitted,
        in_result: &'a [String],
        policy: Hash,
    ) -> Self {
        let tool = &*admitted.tool;
        let subjects = tool.subjects.declared.then(|| admitted.subjects_with(in_result));
        let arguments = String::from_utf8_lossy(arguments);
        let mut record = Self { arguments, subjects, ..Self::new(kind, call, Some(tool), policy) };
        record.detail.sql = admitted.statement.as_ref().map(|it| it.sql.as_str());
        record
    }

    fn describe(
        &mut self,
        admitted: &Admitted,
        spends: bool,
        subjects_unknown: bool,
        trace: Option<&Trace>,
    ) {
        let tool = &*admitted.tool;
        let released = admitted.guarded().filter(|_| self.entry.outcome == Some(Outcome::Released));
        let data = data::Call {
            tables: released.map(|guarded| guarded.tables.clone()),
            columns: trace.and_then(|trace| trace.columns.clone()),
            fields_unknown: trace.is_some_and(|trace| trace.fields_unknown),
            subjects_unknown,
            total: trace.is_some_and(|trace| trace.total),
            identifiers: trace.map(|trace| trace.identifiers.left.clone()).unwrap_or_default(),
            scrubbed: trace.map(|trace| trace.identifiers.masked.clone()).unwrap_or_default(),
            effect: (self.kind == Kind::Intent).then_some(tool.effect),
            approval: admitted.approval.as_ref().map(|it| it.seq),
            approval_ledger: admitted.approval.as_ref().and_then(|it| it.ledger.clone()),
            unfiltered: tool.unfiltered().map(String::from),
            budget_day: admitted.budget.as_ref().filter(|_| spends).map(Reservation::day),
            subject_limits: Vec::new(),
        };
        self.entry.data = data.into_data();
    }

    fn end_with_result(&mut self, presented: &'a Presented) {
        let trace = presented.trace();
        self.fields = trace.fields.iter().map(String::as_str).collect();
        (self.entry.outcome, self.entry.items, self.entry.capped) =
            (Some(Outcome::Released), trace.items, &trace.capped);
        (self.detail.returned, self.detail.withheld) = (&trace.returned, &trace.withheld);
        self.detail.error = trace.discarded.as_deref();
        self.detail.digest = Some(reply_digest(presented.blocks().iter().map(Block::payload)));
    }

    fn end_with_refusal(&mut self, refusal: &'a Refusal) {
        let reason = refusal.0.reason;
        (self.entry.outcome, self.entry.reason) = (Some(reason.outcome()), Some(reason));
        if let Some(cut) = refusal.0.quotes_source {
            self.fields.push("$error");
            self.entry.capped = if cut { &["max_chars"] } else { &[] };
        }
        self.detail.error = Some(refusal.account());
        self.detail.digest = Some(reply_digest([refusal.0.message.as_ref()]));
    }
}
