//! Splunk's HTTP Event Collector, with indexer acknowledgement if the token has that on.

use std::{collections::HashMap, time::Duration};

use exeat_audit::{Failure, Result};
use exeat_ledger::random_hex;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::{Endpoint, Event, Receiver, Refusal, Shape, Source, endpoint::Answer};

pub const COLLECTOR: &str = "/services/collector";
/// Success, and success while a queue is nearly full.
const TAKEN: [u64; 3] = [0, 24, 25];
/// These come with status 400, but concern the index, the channel or the token, and no event.
const OF_SETTINGS: [u64; 7] = [7, 10, 11, 14, 16, 21, 22];
/// A request that is not confirmed in time is sent again, and the time doubles up to the second.
const ACK_TIMEOUT: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(600)];

pub struct Splunk {
    endpoint: Endpoint,
    events_url: Url,
    acks_url: Url,
    /// What each event's envelope says beside its time.
    metadata: Map<String, Value>,
    channel: String,
    /// The ids that the channel has given and not yet confirmed, in order.
    unconfirmed: Vec<u64>,
    ack_timeout: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    text: String,
    code: Option<u64>,
    #[serde(rename = "ackId", alias = "ackID")]
    ack_id: Option<Value>,
    acks: Option<HashMap<String, bool>>,
}

impl Splunk {
    pub fn new(
        mut endpoint: Endpoint,
        mut url: Url,
        token: Option<String>,
        shape: Shape,
    ) -> Result<Self> {
        let wrong = |why: &str| Err(Failure::Unanswerable(why.into()));
        let Some(token) = token else {
            return wrong("Splunk needs a token; set EXEAT_FORWARD_TOKEN, or give --token-file");
        };
        endpoint.add_secret(
            "authorization",
            &format!("Splunk {}", token.trim_start_matches("Splunk ")),
        )?;

        let sourcetype = if shape.ocsf { "exeat:ocsf" } else { "exeat:json" };
        let mut metadata = Map::from_iter([("sourcetype".into(), sourcetype.into())]);
        for (name, value) in url.query_pairs() {
            if !["index", "source", "sourcetype", "host"].contains(&&*name) {
                return wrong("after `?`, --to takes only index, source, sourcetype and host");
            }
            metadata.insert(name.into(), value.into());
        }
        url.set_query(None);
        let path = url.path().trim_end_matches('/');
        let (prefix, rest) = path.split_once(COLLECTOR).unwrap_or((path, ""));
        if !["", "/event", "/event/1.0"].contains(&rest) {
            return wrong("--to must name Splunk's endpoint for events, /services/collector/event");
        }
        let at = |name| {
            let mut at = url.clone();
            at.set_path(&format!("{prefix}{COLLECTOR}/{name}"));
            at
        };
        Ok(Self {
            endpoint,
            events_url: at("event"),
            acks_url: at("ack"),
            metadata,
            channel: new_channel(),
            unconfirmed: Vec::new(),
            ack_timeout: ACK_TIMEOUT[0],
        })
    }

    fn post(&self, url: &Url, body: String) -> Result<(Answer, Reply), Refusal> {
        let headers =
            [("content-type", "application/json"), ("x-splunk-request-channel", &self.channel)];
        let answer = self.endpoint.post(url, &headers, body.into())?;
        let reply = serde_json::from_slice(&answer.body).unwrap_or_default();
        Ok((answer, reply))
    }

    /// A collector that has restarted counts from 0 again, and would confirm a new request under
    /// the id of one that it has lost.
    fn expect(&mut self, id: Option<&Value>) -> Result<(), Refusal> {
        let number = |id: &Value| id.as_u64().or_else(|| id.as_str()?.parse().ok());
        match (id.map(number), self.unconfirmed.last()) {
            (None, None) => Ok(()),
            (Some(None), _) => Err(Refusal::Lasting("Splunk's ackId is not a number".into())),
            (Some(Some(id)), last) if last.is_none_or(|last| id > *last) => {
                self.unconfirmed.push(id);
                Ok(())
            }
            _ => Err(Refusal::Lost("Splunk has forgotten requests that it had taken".into())),
        }
    }
}

impl Receiver for Splunk {
    fn send(&mut self, from: &Source, events: &[Event]) -> Result<(), Refusal> {
        let mut metadata = self.metadata.clone();
        metadata.entry("source").or_insert_with(|| from.origin.as_str().into());
        let start = Value::from(metadata).to_string();
        let (start, mut body) = (start.strip_suffix('}').unwrap_or(&start), String::new());
        for Event { time, line, .. } in events {
            let time = format!("{}.{:03}", time.as_second(), time.subsec_millisecond().abs());
            body.extend([start, r#","time":"#, &time, r#","event":"#, line.trim_end(), "}\n"]);
        }

        let (answer, reply) = self.post(&self.events_url, body)?;
        let described = || self.endpoint.describe(&answer, &reply.text);
        match (answer.status.is_success(), reply.code) {
            (true, Some(code)) if TAKEN.contains(&code) => self.expect(reply.ack_id.as_ref()),
            (true, _) => Err(Refusal::Lasting(format!(
                "{}, but not as Splunk does when it takes events; check the address in --to",
                described()
            ))),
            (_, Some(code)) if OF_SETTINGS.contains(&code) => Err(Refusal::Lasting(described())),
            _ => Err(self.endpoint.refusal(&answer, &reply.text)),
        }
    }

    fn unconfirmed(&self) -> usize {
        self.unconfirmed.len()
    }

    fn confirm(&mut self, waited: Duration) -> Result<(), Refusal> {
        let asked = self.post(&self.acks_url, json!({ "acks": self.unconfirmed }).to_string());
        // Splunk confirms an id only once, and an answer that did not arrive may have been that once.
        let (answer, reply) = asked.map_err(|refusal| match refusal {
            Refusal::Busy(why, _) => Refusal::Lost(why),
            other => other,
        })?;
        let Some(acks) = reply.acks.filter(|_| answer.status.is_success()) else {
            return Err(match self.endpoint.refusal(&answer, &reply.text) {
                Refusal::Content(why) | Refusal::Busy(why, None) => Refusal::Lost(why),
                other => other,
            });
        };
        self.unconfirmed.retain(|id| acks.get(&id.to_string()) != Some(&true));
        if self.unconfirmed.is_empty() || waited < self.ack_timeout {
            return Ok(());
        }
        self.ack_timeout = ACK_TIMEOUT[1].min(self.ack_timeout * 2);
        Err(Refusal::Lost("Splunk has not confirmed in time that it indexed the entries".into()))
    }

    fn forget_unconfirmed(&mut self) {
        if !std::mem::take(&mut self.unconfirmed).is_empty() {
            self.channel = new_channel();
        }
    }
}

/// A channel's name must have the form of a GUID.
fn new_channel() -> String {
    let (a, b, c) = (random_hex::<4>(), random_hex::<2>(), random_hex::<2>());
    format!("{a}-{b}-{c}-{}-{}", random_hex::<2>(), random_hex::<6>())
}
