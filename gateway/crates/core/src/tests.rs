//! Random answers under random policies, through the whole gate and into a real ledger.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use exeat_base::rate::Rate;
use exeat_ledger::{BudgetKey, Context, Ledger, Options, Progress, SigningKey, verify};
use exeat_policy::{Grant, Policy, Principal, Tool};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{approval::Approvals, *};

const KEYS: [&str; 3] = ["a", "b", "c"];
const EACH: &str = "[]";

/// A source that gives one answer.
#[derive(Clone)]
struct Canned(Arc<ArgumentCheck>, Result<String, Failure>);

/// A coordinator and host for a policy that sets no limits.
struct Unlimited;

/// A document in which every value is a marker of its own, and the path to each marker.
struct Marked {
    random: Rng,
    paths: Vec<Vec<&'static str>>,
}

impl Marked {
    fn marker(&mut self, path: &[&'static str]) -> Value {
        self.paths.push(path.into());
        format!("<{}>", self.paths.len() - 1).into()
    }

    fn value(&mut self, path: &[&'static str]) -> Value {
        match self.random.u8(..if path.len() < 4 { 5 } else { 1 }) {
            0 | 1 => self.marker(path),
            2 => (0..self.random.u8(..3)).map(|_| self.value(&[path, &[EACH]].concat())).collect(),
            _ => self.object(path),
        }
    }

    fn object(&mut self, path: &[&'static str]) -> Value {
        let keys: Vec<_> = KEYS.into_iter().filter(|_| self.random.u8(..4) > 0).collect();
        keys.into_iter().map(|key| (key, self.value(&[path, &[key]].concat()))).collect()
    }

    /// The document in one of the forms that sources send, with markers in all other places too.
    fn answer(&mut self) -> Result<String, Failure> {
        let (document, nowhere) = (self.object(&[]), self.marker(&[]));
        let text = |text: &dyn ToString| json!({ "type": "text", "text": text.to_string() });
        let image = json!({ "type": "image", "data": nowhere, "mimeType": "image/png" });
        let result = match self.random.u8(..6) {
            0 => json!({ "content": [text(&self.object(&[EACH]))], "isError": true }),
            1 => {
                let failure = Failure::new(FailureKind::Lost, nowhere.to_string());
                return Err(failure.quoting(&nowhere.to_string()));
            }
            2 => json!({ "content": [text(&nowhere), text(&document), image] }),
            _ => {
                json!({ "content": [text(&document)], "structuredContent": document, "_meta": nowhere })
            }
        };
        Ok(result.to_string())
    }
}

fn random_path(random: &mut Rng) -> Vec<&'static str> {
    let first = *random.choice(&["a", "b", "c", "*"]).unwrap();
    let rest = (0..random.u8(..3)).map(|_| *random.choice(&["a", "b", "c", "*", EACH]).unwrap());
    [first].into_iter().chain(rest).collect()
}

/// The manual's rule: a path releases a scalar, or a list of scalars.
fn names(field: &[&str], path: &[&str]) -> bool {
    let fits = |path: &[&str]| {
        field.len() == path.len()
            && field.iter().zip(path).all(|(own, key)| own == key || (*own == "*" && *key != EACH))
    };
    fits(path) || path.strip_suffix(&[EACH]).is_some_and(fits)
}

fn policy(fields: &[Vec<&str>], effect: &str) -> Policy {
    let fields: std::collections::BTreeSet<_> =
        fields.iter().map(|path| path.join(".").replace(".[", "[")).collect();
    let text = format!(
        r#"sources.app = {{ kind = "mcp", url = "http://127.0.0.1:1/mcp" }}
        tools.t = {{ source = "app", effect = "{effect}", shared = true, fields = {} }}
        catalogues.all.tools = ["*"]"#,
        json!(fields)
    );
    Policy::parse(&text, "exeat.toml".as_ref()).unwrap()
}

fn call(policy: &Policy) -> Call {
    let grant = Grant { tenant: Some("north".into()), agent: "helper".into(), ..Grant::default() };
    let (catalogue, allowance) =
        (policy.catalogues.get("all").cloned(), Allowance::new(&policy.server, false));
    let key = Arc::new(Key { id: "key".into(), grant, catalogue, allowance });
    let mut call = Call::new(Caller::new(key, Context::default()).unwrap(), "".into());
    call.set_tool("t".into(), "{}".into());
    call
}

#[tokio::test]
async fn no_marker_leaves_unless_the_policy_names_it_and_every_call_is_on_record() {
    let (folder, key) = (tempfile::tempdir().unwrap(), SigningKey::generate());
    let (dir, public_key) = (folder.path().join("ledger"), key.verifier().clone());
    Ledger::create(&dir, &key).unwrap();
    let ledger = Arc::new(Ledger::open(&dir, key, &Options::default()).unwrap().0);
    let (mut left, mut stayed, mut entries) = (0, 0, 1);
    for seed in 0..600 {
        let mut marked = Marked { random: Rng::with_seed(seed), paths: Vec::new() };
        let fields: Vec<_> = (0..3).map(|_| random_path(&mut marked.random)).collect();
        let is_write = seed % 5 == 0;
        let policy = policy(&fields, if is_write { "write" } else { "read" });
        let tool = &policy.tools["t"];
        let check =
            ArgumentCheck::new(tool, &json!({}), json!({}), &json!({}), &Default::default())
                .ok()
                .unwrap();
        let gate = Gate {
            site: None,
            policy: &policy,
            source: &Canned(check.into(), marked.answer()),
            coordinator: &Unlimited,
            subject_limits: &Unlimited,
            recorder: &Recorder::new(
                ledger.clone(),
                policy.hash,
                Arc::default(),
                Box::new(|_, _, _| ()),
            ),
            pseudonym_key: &[7; 32],
        };
        let released =
            gate.call(&call(&policy), &Cancellation::default(), &mut Unlimited).await.unwrap();

        entries += 1 + u64::from(is_write);
        assert_eq!(released.receipt().seq() + 1, entries);
        let reply: String = match released.ending() {
            Ok(content) => content.blocks.iter().map(Block::payload).collect(),
            Err(refusal) => refusal.message().into(),
        };
        for (marker, path) in marked.paths.iter().enumerate() {
            let has_left = reply.contains(&format!("<{marker}>"));
            let is_named = fields.iter().any(|field| names(field, path));
            assert!(is_named || !has_left, "seed {seed}: {path:?} left under {fields:?}: {reply}");
            *(if has_left { &mut left } else { &mut stayed }) += 1;
        }
    }
    assert!(left > 100 && stayed > 1000, "{left} left, and {stayed} stayed");
    ledger.close();
    verify(&exeat_ledger::LedgerStore::local(&dir), &[public_key], &[], &Progress::default())
        .unwrap();
}

impl Source for Canned {
    type Session = Self;

    async fn connect(&self, _: &Tool, _: &Principal) -> Result<Self, Refusal> {
        Ok(self.clone())
    }
}

impl Session for Canned {
    type Job = Self;

    fn argument_check(&self) -> &ArgumentCheck {
        &self.0
    }

    fn prepare(self, _: &Tool, _: Arguments, _: &Pseudonyms<'_>) -> Result<Self, Refusal> {
        Ok(self)
    }
}

impl Job for Canned {
    fn statement(&self) -> Option<Statement> {
        None
    }

    async fn wait_for_place(&mut self, _: &Tool, _: Instant) -> Result<(), Refusal> {
        Ok(())
    }

    async fn run(&self, _: &Permit<'_>) -> Result<Unfiltered, Failure> {
        self.1.clone().map(|json| Unfiltered::tool_result(json.into()))
    }
}

impl Host for Unlimited {
    async fn step_ended(&mut self, _: Step) {}

    async fn make_room(&mut self, _: usize, _: Instant) -> bool {
        true
    }
}

#[async_trait]
impl SubjectLimits for Unlimited {
    async fn check(&self, _: &Caller, _: &Tool, _: Option<&[String]>) -> Result<(), Refusal> {
        panic!("the policy has no limit on people")
    }

    async fn count(&self, _: &Caller, _: &Tool, _: Option<&[String]>) -> Counted {
        panic!("the policy has no limit on people")
    }
}

#[async_trait]
impl Coordinator for Unlimited {
    async fn take_turn(&self, _: Limited<'_>, _: Rate) -> Result<(), Duration> {
        Ok(())
    }

    async fn reserve(&self, _: &str, _: Option<&str>, _: u64) -> Result<Reservation, Refusal> {
        panic!("the policy has no budget")
    }

    async fn return_unspent(&self, _: Option<&str>) {}

    fn spent_in_all(&self) -> Vec<(BudgetKey, u64)> {
        Vec::new()
    }

    fn approvals(&self) -> Arc<dyn Approvals> {
        panic!("the policy needs no approval")
    }

    async fn learn_new_keys(&self) -> Result<(), Refusal> {
        Ok(())
    }

    fn check_keys_are_current(&self) -> Result<(), Refusal> {
        Ok(())
    }

    fn follow(&self, _: &Policy) {}
}
